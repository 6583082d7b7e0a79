"""Accuracy of predictions against known classes."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lftl.utils.arrays import Floats, Mask, Rows

_Z = 1.959964  # for 95%
_STEPS = 10_000  # between confidences of 0 and 1, so that a threshold prints exactly


@dataclass(frozen=True)
class Rejection:
    """How well confidence tells `n` images of no class from the others."""

    n: int
    auroc: float
    other_rejected: float | None  # the share of them under the checkpoint's threshold
    known_rejected: float | None

    def __str__(self) -> str:
        text = f"Confidence finds the {self.n} images of no class with AUROC {self.auroc:.3f}."
        if self.other_rejected is None:
            return text
        shares = f"{self.other_rejected:.0%} of them, and {self.known_rejected:.0%} of the others"
        return f"{text} The threshold rejects {shares}."


@dataclass(frozen=True)
class Acceptance:
    """The confidence from which predictions have a `wanted` precision, on `n` held-out images."""

    wanted: float
    n: int
    threshold: float | None = None  # None if no confidence reaches it
    accepted: int = 0
    precision: float | None = None
    interval: tuple[float, float] | None = None  # Wilson's, 95%

    def __str__(self) -> str:
        wanted = f"a precision of {100 * self.wanted:g}%"
        if self.interval is None:
            return f"No confidence gives {wanted} on these {self.n} images."
        return (
            f"For {wanted}, accept a confidence of {self.threshold:g} or more. That accepts "
            f"{self.accepted} of {self.n} images, of which {self.precision:.0%} are right "
            f"(95% interval {self.interval[0]:.0%} to {self.interval[1]:.0%})."
        )


@dataclass(frozen=True)
class Evaluation:
    """Accuracies from 0 to 1. Classes without an image, and images of no class, are left out."""

    accuracy: float
    mean_class_accuracy: float
    accuracy_unqueried: float | None
    per_class: dict[str, float]
    n: int
    # For each class that occurs or is predicted, and 0 where there is nothing to divide by.
    precision: dict[str, float]
    recall: dict[str, float]
    f1: dict[str, float]
    confusion: dict[str, dict[str, int]]  # by true class and then by predicted one, without zeros
    rejection: Rejection | None = field(default=None, kw_only=True)
    acceptance: Acceptance | None = field(default=None, kw_only=True)


def measure(predicted: Rows, truth: Rows, queried: Mask, classes: Sequence[str]) -> Evaluation:
    correct, present = predicted == truth, np.union1d(truth, predicted)
    sizes, right, claimed = (
        np.bincount(labels, minlength=len(classes)) for labels in (truth, truth[correct], predicted)
    )

    def shares(totals: Floats | Rows, indices: Rows = present) -> dict[str, float]:
        return {classes[c]: float(right[c] / totals[c]) if totals[c] else 0.0 for c in indices}

    per_class, confusion = shares(sizes, np.unique(truth)), dict[str, dict[str, int]]()
    for (true, guess), count in sorted(
        Counter(zip(truth.tolist(), predicted.tolist(), strict=True)).items()
    ):
        confusion.setdefault(classes[true], {})[classes[guess]] = count
    return Evaluation(
        accuracy=float(correct.mean()),
        mean_class_accuracy=float(np.mean(list(per_class.values()))),
        accuracy_unqueried=None if queried.all() else float(correct[~queried].mean()),
        per_class=per_class,
        n=len(truth),
        precision=shares(claimed),
        recall=shares(sizes),
        f1=shares((sizes + claimed) / 2),
        confusion=confusion,
    )


def rejection(confidence: Floats, known: Mask, threshold: float | None) -> Rejection:
    of_other, of_known = np.sort(confidence[~known]), confidence[known]
    below = [np.searchsorted(of_other, of_known, side).mean() for side in ("left", "right")]
    other_rejected, known_rejected = (
        None if threshold is None else float(np.mean(part < threshold))
        for part in (of_other, of_known)
    )
    auroc = float(np.mean(below) / len(of_other))  # a tie counts half
    return Rejection(len(of_other), auroc, other_rejected, known_rejected)


def acceptance(probabilities: Floats, truth: Rows, wanted: float) -> Acceptance:
    """The lowest threshold at which both the labels and the confidences promise `wanted`.

    A few labels alone would often promise it by luck.
    """
    confidence = probabilities.max(axis=1).astype(np.float64)
    order = np.argsort(-confidence)
    right, counts = (
        (probabilities.argmax(axis=1) == truth)[order].cumsum(),
        np.arange(len(truth)) + 1,
    )
    thresholds = np.floor(confidence[order] * _STEPS) / _STEPS
    holds = np.minimum(right, confidence[order].cumsum()) / counts >= wanted
    holds[:-1] &= thresholds[:-1] > thresholds[1:]  # equal confidences go together
    if not holds.any():
        return Acceptance(wanted, len(truth))
    accepted = int(counts[holds][-1])
    threshold, hits = float(thresholds[accepted - 1]), int(right[accepted - 1])
    interval = wilson_interval(hits, accepted)
    return Acceptance(wanted, len(truth), threshold, accepted, hits / accepted, interval)


def wilson_interval(right: int, total: int) -> tuple[float, float]:
    centre = right + _Z**2 / 2
    reach = _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4)
    return max(0.0, (centre - reach) / (total + _Z**2)), min(
        1.0, (centre + reach) / (total + _Z**2)
    )
