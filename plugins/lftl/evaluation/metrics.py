"""Accuracy of predictions against known classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lftl.utils.arrays import Mask, Rows


@dataclass(frozen=True)
class Evaluation:
    """Accuracies from 0 to 1. Classes without an image are left out."""

    accuracy: float
    mean_class_accuracy: float
    accuracy_unqueried: float | None
    per_class: dict[str, float]
    n: int


def measure(predicted: Rows, truth: Rows, queried: Mask, classes: Sequence[str]) -> Evaluation:
    correct = predicted == truth
    sizes, right = np.bincount(truth), np.bincount(truth, correct)
    per_class = {classes[c]: float(right[c] / sizes[c]) for c in np.unique(truth)}
    return Evaluation(
        accuracy=float(correct.mean()),
        mean_class_accuracy=float(np.mean(list(per_class.values()))),
        accuracy_unqueried=None if queried.all() else float(correct[~queried].mean()),
        per_class=per_class,
        n=len(truth),
    )
