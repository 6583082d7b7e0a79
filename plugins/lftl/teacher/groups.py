"""How alike the images of a class are, and groups that are as alike."""

from collections.abc import Iterator

import numpy as np

from lftl.utils.arrays import Floats, Mask, Rows

_GROWTH_STEPS = 5


def cohesion(points: Floats, classes: Rows) -> float:
    """The median over (N, E) unit `points` of the mean cosine to the others of their class."""
    groups = (classes == label for label in np.flatnonzero(np.bincount(classes) > 1))
    cosines = [likeness(points, members)[members] for members in groups]
    return float(np.median(np.concatenate(cosines))) if cosines else 1.0


def likeness(points: Floats, members: Mask) -> Floats:
    """(N,) each point's mean cosine to the `members`, apart from itself."""
    totals = points @ points[members].sum(axis=0) - members * np.square(points).sum(axis=1)
    return totals / (members.sum() - members).clip(min=1)


def resembles(points: Floats, examples: Floats) -> Mask:
    """(N,): nearer in likeness to the `examples` of a class than to unrelated images, at 0."""
    usual = cohesion(examples, np.zeros(len(examples), np.intp))
    return (points @ examples.mean(axis=0) >= usual / 2) & (usual > 0)


def tight_groups(points: Floats, seeds: Rows, least: float) -> Iterator[Rows]:
    """Separate groups that grow from the `seeds` and have a cohesion of at `least`.

    Each has its most typical point first.
    """
    free = np.ones(len(points), bool)
    for seed in seeds:
        members = free & free[seed] & (points @ points[seed] >= least)
        for _ in range(_GROWTH_STEPS):
            members = free & (likeness(points, members) >= least / 2)
        typical = likeness(points, members)
        if members[seed] and np.median(typical[members]) >= least:
            free &= ~members
            yield np.flatnonzero(members)[np.argsort(-typical[members], kind="stable")]
