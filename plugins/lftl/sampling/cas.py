"""Contrastive Active Sampling."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from lftl.errors import LftlError
from lftl.utils.arrays import Floats, Rows, blocks, softmax

_BLOCK_VALUES = 1 << 16  # temporaries stay in the processor's cache, whatever the pool's size


def cas_scores(
    logits: ArrayLike,
    previous: ArrayLike | None = None,
    *,
    alpha: float = 0.03,
    lam: float = 0.1,
    kappa: int = 100,
    in_probabilities: bool = False,
) -> Floats:
    """Score unlabelled samples. The lowest scores are the most worth labelling.

    Args:
        logits: (N, C) logits or log-probabilities of the current model.
        previous: (N, C) the same from the previous round's model, if there was one.
        alpha: how strongly the change since the previous model counts.
        lam: how strongly classes that are already easy are put off.
        kappa: how many of the surest samples decide which classes are easy.
        in_probabilities: follow the authors' code instead of the paper: contrast probabilities,
            divide margins by the largest, and take the class from the current model alone.

    Returns:
        (N,) float32 scores.
    """
    check_cas_settings(alpha, lam, kappa)
    now = as_logits(logits, "logits")
    before = None if previous is None else as_logits(previous, "previous logits")
    check_same_shape(now, before)
    return cas_of_parts([(now, before)], alpha, lam, kappa, in_probabilities)


def cas_of_parts(
    parts: Iterable[tuple[Floats, Floats | None]],
    alpha: float,
    lam: float,
    kappa: int,
    in_probabilities: bool,
) -> Floats:
    """`cas_scores` of checked (logits, previous) that come some rows at a time."""
    found = []
    for now, before in parts:
        found.append(_margins_and_classes(now, before, alpha, in_probabilities))
    margins, classes = map(np.concatenate, zip(*found, strict=True))
    if not len(margins):
        return margins
    ease = _class_ease(margins, classes, now.shape[1], kappa)
    if in_probabilities and lam and margins.max() > 0:
        margins /= margins.max()
    return margins + (lam * ease).astype(np.float32)[classes]


def check_cas_settings(alpha: float, lam: float, kappa: int) -> None:
    for name, value in (("alpha", alpha), ("lam", lam)):
        if not 0 <= value < np.inf:
            raise LftlError(f"{name} is {value}, but must be a finite number of at least 0.")
    if not isinstance(kappa, int | np.integer) or kappa < 1:
        raise LftlError(f"kappa is {kappa}, but must be a whole number of at least 1.")


def check_same_shape(now: Floats, before: Floats | None) -> None:
    if before is not None and before.shape != now.shape:
        raise LftlError(
            f"The previous logits have shape {before.shape} and the current ones {now.shape}. "
            "Give both models' outputs for the same samples and classes."
        )


def as_logits(values: ArrayLike, name: str) -> Floats:
    """Check that `values` is a finite table of samples by classes."""
    logits = np.asarray(values)
    if logits.ndim != 2 or logits.shape[1] < 2 or logits.dtype.kind not in "fiu":
        raise LftlError(
            f"The {name} have shape {logits.shape} and type {logits.dtype}, "
            "but must be numbers of shape (samples, classes) with at least 2 classes."
        )
    if logits.size and not np.isfinite([logits.min(), logits.max()]).all():
        row = np.flatnonzero(~np.isfinite(logits).all(axis=1))[0]
        raise LftlError(
            f"The {name} hold NaN or infinity, first in row {row}. Check the model that made them."
        )
    return logits


def top_two_gap(values: Floats) -> Floats:
    """The largest value of each row minus the second largest."""
    return _gap_and_argmax(values.copy())[0]


def _gap_and_argmax(values: Floats) -> tuple[Floats, Rows]:
    """Overwrites `values`. Two argmax passes are several times faster than a partition."""
    rows, best = np.arange(len(values)), values.argmax(axis=1)
    largest = values[rows, best]
    values[rows, best] = -np.inf
    return largest - values[rows, values.argmax(axis=1)], best


def _margins_and_classes(
    now: Floats, before: Floats | None, alpha: float, in_probabilities: bool
) -> tuple[Floats, Rows]:
    # Logits stand in for log-probabilities: a constant per row moves no margin and no argmax.
    def read(logits: Floats) -> Floats:
        block = logits.astype(np.float32)
        return softmax(block) if in_probabilities else block

    margins, classes = np.empty(len(now), np.float32), np.empty(len(now), np.intp)
    for block in blocks(len(now), max(1, _BLOCK_VALUES // now.shape[1])):
        contrasted = read(now[block])
        if before is not None:
            contrasted += alpha * (contrasted - read(before[block]))
        margins[block], best = _gap_and_argmax(contrasted)
        classes[block] = now[block].argmax(axis=1) if in_probabilities else best
    return margins, classes


def _class_ease(margins: Floats, classes: Rows, class_count: int, kappa: int) -> Floats:
    """Each class's count among the `kappa` largest margins, over the largest count."""
    kappa = min(kappa, len(margins))
    threshold = np.partition(margins, -kappa)[-kappa]
    above = np.bincount(classes[margins > threshold], minlength=class_count)
    tied = np.bincount(classes[margins == threshold], minlength=class_count)
    # Ties share the places that are left, so that row order cannot matter.
    counts = above + tied * (kappa - above.sum()) / tied.sum()
    return counts / counts.max()
