"""What earlier models predicted for each sample, for a caller that keeps no record itself."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from lftl.utils.arrays import Array, Digests, Floats, blocks, find

# Log-probabilities of one model differ by less than this when only the batching differs.
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Predictions:
    keys: Digests  # ascending
    classes: Array  # as text
    log_probabilities: Floats

    def aligned_with(self, now: Self) -> Floats:
        """These values for the samples and classes of `now`. Where one is new, `now`'s own."""
        rows = find(now.keys, self.keys)
        if np.array_equal(self.classes, now.classes):
            values = self.log_probabilities.take(rows, axis=0)
        else:
            _, mine, theirs = np.intersect1d(self.classes, now.classes, return_indices=True)
            values = now.log_probabilities.copy()
            values[:, theirs] = self.log_probabilities[np.ix_(rows, mine)]
        values[rows < 0] = now.log_probabilities[rows < 0]
        return values

    def joined(self, other: Self) -> Self:
        """With the samples that only `other` has."""
        extra = find(other.keys, self.keys) < 0
        keys = np.concatenate([self.keys, other.keys[extra]])
        values = np.concatenate([self.log_probabilities, other.log_probabilities[extra]])
        order = np.argsort(keys, kind="stable")
        return replace(self, keys=keys[order], log_probabilities=values[order])


@dataclass(frozen=True)
class PredictionHistory:
    """The last two models' predictions. Immutable, so an interrupted query changes nothing."""

    latest: Predictions | None = None
    before: Predictions | None = None
    taught: int = -1  # the learner's count of labels at the latest query, or -1 if it keeps none

    def after(
        self, now: Predictions, taught: int
    ) -> tuple["PredictionHistory", Floats, Floats | None]:
        """The history once `now` is seen, and the current and previous log-probabilities."""
        if self.latest is None:
            return PredictionHistory(now, None, taught), now.log_probabilities, None
        remembered = self.latest.aligned_with(now)
        relearnt = taught != self.taught and min(taught, self.taught) >= 0
        same_classes = np.array_equal(self.latest.classes, now.classes)
        if relearnt or not same_classes or _differ(remembered, now.log_probabilities):
            return PredictionHistory(now, self.latest, taught), now.log_probabilities, remembered
        now = replace(now, log_probabilities=remembered)  # so the answer is the very same
        previous = self.before.aligned_with(now) if self.before else None
        return PredictionHistory(self.latest.joined(now), self.before, taught), remembered, previous

    def as_arrays(self) -> dict[str, Array]:
        arrays = {"taught": np.array(self.taught)}
        for name, predictions in (("latest", self.latest), ("before", self.before)):
            if predictions:
                arrays |= {f"{name}_{key}": value for key, value in vars(predictions).items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        latest, before = (
            Predictions(*(arrays[f"{name}_{column.name}"] for column in fields(Predictions)))
            if f"{name}_keys" in arrays
            else None
            for name in ("latest", "before")
        )
        return cls(latest, before, int(arrays["taught"]))


def _differ(first: Floats, second: Floats) -> bool:
    return any(np.abs(first[b] - second[b]).max() > _ROUNDING for b in blocks(len(first), 1024))
