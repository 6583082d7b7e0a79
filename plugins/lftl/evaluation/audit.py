"""Did it help? Estimates from random images whose labels are never trained on."""

import math
from dataclasses import dataclass

import numpy as np

from lftl.annotation.ledger import audit_labels
from lftl.evaluation.metrics import Evaluation, measure
from lftl.loop.outputs import pool_of, predictions_by_round
from lftl.store.checkpoint import Checkpoint
from lftl.utils.arrays import Mask, Rows

_Z = 1.959964  # for 95%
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

    def __str__(self) -> str:
        low, high = self.interval
        lines = [
            f"Audit: {self.accuracy:.0%} right of {self.n} (95% interval {low:.0%} to {high:.0%})."
        ]
        changes = dict.fromkeys(filter(None, (self.versus_source, self.versus_previous)))
        return "\n".join(lines + [str(change) for change in changes])


def audited_predictions(checkpoint: Checkpoint) -> tuple[Rows, Rows] | None:
    """(n, rounds + 1) predictions for the audited images, and their n classes."""
    if not checkpoint.pool:
        return None
    rows, classes = audit_labels(checkpoint.labels, pool_of(checkpoint.pool))
    return (predictions_by_round(checkpoint.pool)[rows], classes) if len(rows) else None


def audit(checkpoint: Checkpoint) -> Audit | None:
    if not (audited := audited_predictions(checkpoint)):
        return None
    predictions, truth = audited
    right = predictions[:, -1] == truth
    overall = measure(predictions[:, -1], truth, np.zeros_like(right), checkpoint.model.classes)
    return Audit(
        **vars(overall),
        interval=wilson_interval(int(right.sum()), len(right)),
        versus_source=_change(0, predictions, truth, right),
        versus_previous=_change(checkpoint.round - 1, predictions, truth, right),
    )


def wilson_interval(right: int, total: int) -> tuple[float, float]:
    centre = right + _Z**2 / 2
    reach = _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4)
    return max(0.0, (centre - reach) / (total + _Z**2)), min(
        1.0, (centre + reach) / (total + _Z**2)
    )


def mcnemar(fixed: int, broken: int) -> float:
    tail = sum(math.comb(fixed + broken, count) for count in range(min(fixed, broken) + 1))
    return min(1.0, 2 * tail / 2 ** (fixed + broken))


def _change(round: int, predictions: Rows, truth: Rows, right: Mask) -> Change | None:
    seen = predictions[:, round] >= 0
    if not seen.any():
        return None
    before, now = (predictions[:, round] == truth)[seen], right[seen]
    fixed, broken = int((now & ~before).sum()), int((before & ~now).sum())
    return Change(round, len(now), float(before.mean()), fixed, broken, mcnemar(fixed, broken))
