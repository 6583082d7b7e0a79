"""What a student is taught, and how far decisions fall short of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lftl.utils.arrays import Floats, Rows, softmax

REJECTED = -1  # the decision that no class fits


@dataclass(frozen=True)
class Targets:
    """The teacher's probabilities for N images. Each row and its `other` sum to 1."""

    classes: Floats  # (N, C)
    other: Floats  # (N,), that no class fits

    @classmethod
    def of(cls, probabilities: Floats, other: Floats | None = None) -> Self:
        """From (N, C) `probabilities` that assume that some class fits."""
        if other is None:
            return cls(probabilities, np.zeros(len(probabilities), np.float32))
        # What is more likely of no class than not is taught as no class at all.
        other = np.where(other > 0.5, np.float32(1), other)
        return cls(probabilities * (1 - other[:, None]), other)

    @classmethod
    def of_labels(cls, labels: Rows, class_count: int) -> Self:
        """A negative label means that no class fits."""
        one_hot = labels[:, None] == np.arange(class_count)
        return cls(one_hot.astype(np.float32), (labels < 0).astype(np.float32))

    def __getitem__(self, rows: Rows) -> "Targets":
        return Targets(self.classes[rows], self.other[rows])

    @property
    def outputs(self) -> Floats:
        """(N, C) for the model, which has no output for `other` and learns to be unsure instead."""
        if not self.other.any():
            return self.classes
        return self.classes + self.other[:, None] / self.classes.shape[1]

    def decisions(self) -> Rows:
        return np.where(
            self.other > self.classes.max(axis=1), REJECTED, self.classes.argmax(axis=1)
        )

    def shortfall(self, decisions: Rows) -> float:
        """How much less accurate than the teacher these are, by its own probabilities."""
        return float((self._worth(self.decisions()) - self._worth(decisions)).sum()) / max(
            1, len(decisions)
        )

    def best_decisions(self, logits: Floats) -> Rows:
        """The model's classes, but REJECTED under the `best_threshold`."""
        if not self.other.any():
            return logits.argmax(axis=1)
        rejected = softmax(logits).max(axis=1) < self.best_threshold(logits)
        return np.where(rejected, REJECTED, logits.argmax(axis=1))

    def best_threshold(self, logits: Floats) -> float:
        """The confidence that best separates the images of no class from the others.

        A known image counts against rejecting only as far as the model would have got it right.
        """
        confidence = softmax(logits).max(axis=1)
        order = np.argsort(confidence, kind="stable")
        gains = np.r_[0, (self.other - self._worth(logits.argmax(axis=1)))[order].cumsum()]
        edges = np.r_[0, confidence[order], 1]
        gains[edges[:-1] == edges[1:]] = -np.inf  # no threshold lies between equal confidences
        return float(edges[gains.argmax() :][:2].mean())

    def _worth(self, decisions: Rows) -> Floats:
        chosen = self.classes[np.arange(len(decisions)), decisions]
        return np.where(decisions == REJECTED, self.other, chosen)
