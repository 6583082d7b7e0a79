"""Did it help? Estimates from random images whose labels are never trained on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lftl.annotation.ledger import placed
from lftl.errors import LftlError
from lftl.evaluation.metrics import Evaluation, acceptance, measure, wilson_interval
from lftl.loop.outputs import pool_of, predictions_by_round
from lftl.store.checkpoint import Checkpoint
from lftl.store.hdf5 import rows_of
from lftl.utils.arrays import Mask, Rows

_SIGNIFICANT = 0.05


@dataclass(frozen=True)
class Change:
    """This model against an earlier one, on the audited images that both saw."""

    round: int
    n: int
    accuracy_before: float
    fixed: int
    broken: int
    p_value: float  # McNemar's exact test

    @property
    def verdict(self) -> str:
        if self.fixed == self.broken:
            return "no different"
        direction = "better" if self.fixed > self.broken else "worse"
        return direction if self.p_value < _SIGNIFICANT else f"possibly {direction}"

    def __str__(self) -> str:
        other = f"round {self.round}" if self.round else "the source model"
        return (
            f"Against {other} ({self.accuracy_before:.0%}): {self.verdict}, with {self.fixed} "
            f"fixed and {self.broken} broken of {self.n} (p = {self.p_value:.2g})."
        )


@dataclass(frozen=True)
class Audit(Evaluation):
    interval: tuple[float, float]  # Wilson's, 95%
    versus_source: Change | None
    versus_previous: Change | None
    round: int  # of the model that is measured
    final: bool  # whether later models were trained on the audit, so that it cannot measure them
    exposed: int  # audit images that were trained on without a label, or have such a near-duplicate
    absent: int  # audit images that have left the pool
    added: int  # pool images that came after the audit was drawn

    def __str__(self) -> str:
        low, high = self.interval
        changes = dict.fromkeys(filter(None, (self.versus_source, self.versus_previous)))
        figure = f"{self.accuracy:.0%} right of {self.n} (95% interval {low:.0%} to {high:.0%})"
        return "\n".join([f"Audit: {figure}.", *map(str, changes), *self._caveats()])

    def _caveats(self) -> Iterator[str]:
        if self.final:
            yield f"This model was trained on the audit, so these are round {self.round}'s figures."
        if self.exposed:
            yield (
                f"{self.exposed} of these images, or near-duplicates of them, have been trained "
                "on, so new images may score lower."
            )
        if self.added or self.absent:
            yield (
                f"The pool has changed under the audit: {self.added} images have come since it "
                f"was drawn, and {self.absent} of its own have gone."
            )


class Measured(NamedTuple):
    """What each model said of n images whose classes are known."""

    rows: Rows
    predictions: Rows  # (n, models), the source model first; -1 where a model did not see it
    truth: Rows


def audited_predictions(checkpoint: Checkpoint) -> Measured | None:
    """Models that were trained on the audit are left out."""
    if not checkpoint.pool:
        return None
    labels, (wanted, measured) = checkpoint.labels, _current_audit(checkpoint)
    rows, entries = placed(labels, wanted, pool_of(checkpoint.pool))
    predictions = predictions_by_round(checkpoint.pool)[rows, : measured + 1]
    if not (known := predictions[:, -1] >= 0).any():
        return None
    return Measured(rows[known], predictions[known], labels.classes[entries[known]])


def audit(checkpoint: Checkpoint, wanted_precision: float | None = None) -> Audit | None:
    """The audit's figures, or None if no audit image is in the pool."""
    if not checkpoint.pool or not (audited := audited_predictions(checkpoint)):
        return None
    (rows, predictions, truth), labels = audited, checkpoint.labels
    wanted, measured = _current_audit(checkpoint)
    right, present = predictions[:, -1] == truth, np.isin(labels.digests, checkpoint.pool.digests)
    overall = measure(predictions[:, -1], truth, np.zeros_like(right), checkpoint.model.classes)
    if wanted_precision:
        if measured < checkpoint.round:
            raise LftlError("This model has learnt the audit, so its threshold needs --data.")
        probabilities = checkpoint.probabilities(rows_of(checkpoint.pool.logits, rows))
        overall = replace(overall, acceptance=acceptance(probabilities, truth, wanted_precision))
    drawn_from = predictions_by_round(checkpoint.pool)[:, labels.rounds[wanted].max() - 1] >= 0
    return Audit(
        **vars(overall),
        interval=wilson_interval(int(right.sum()), len(right)),
        versus_source=change_since(0, audited) if measured else None,
        versus_previous=change_since(measured - 1, audited) if measured else None,
        round=measured,
        final=measured < checkpoint.round,
        exposed=int((labels.exposed & wanted & present).sum()),
        absent=int((wanted & ~present).sum()),
        added=int((~drawn_from).sum()),
    )


def _current_audit(checkpoint: Checkpoint) -> tuple[Mask, int]:
    """The ledger's entries that measure, and the round of the last model that they can measure."""
    labels = checkpoint.labels
    # Format 1 could hold a trained copy of an audit image.
    auditing = labels.auditing & ~np.isin(labels.digests, labels.digests[labels.trained])
    if auditing.any() or not labels.released.any():
        return auditing, checkpoint.round
    return labels.released == labels.released.max(), int(labels.released.max()) - 1


def mcnemar(fixed: int, broken: int) -> float:
    tail = sum(math.comb(fixed + broken, count) for count in range(min(fixed, broken) + 1))
    return min(1.0, 2 * tail / 2 ** (fixed + broken))


def change_since(round: int, measured: Measured) -> Change | None:
    _, predictions, truth = measured
    seen, right = predictions[:, round] >= 0, predictions[:, -1] == truth
    if not seen.any():
        return None
    before, now = (predictions[:, round] == truth)[seen], right[seen]
    fixed, broken = int((now & ~before).sum()), int((before & ~now).sum())
    return Change(round, len(now), float(before.mean()), fixed, broken, mcnemar(fixed, broken))
