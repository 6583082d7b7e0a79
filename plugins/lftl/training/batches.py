"""Which rows each training step sees."""

import math
from collections.abc import Iterator

import numpy as np

from lftl import ranks
from lftl.config.budget import label_count
from lftl.config.settings import Recipe
from lftl.utils.arrays import Rows


def shuffled_batches(rows: Rows, size: int, rng: np.random.Generator) -> list[Rows]:
    """One pass over `rows`. The batches are even, so batch norm never gets a small remainder."""
    return np.array_split(rng.permutation(rows), max(1, math.ceil(len(rows) / size)))


def endless_batches(rows: Rows, size: int, rng: np.random.Generator) -> Iterator[Rows]:
    while True:
        yield from shuffled_batches(rows, size, rng)


def epoch_lengths(recipe: Recipe, labelled: int, unlabelled: int, share: float = 1) -> list[int]:
    """The number of steps in each epoch of a round. The `auto` schedule runs this `share`."""
    per_step = ranks.here().world * recipe.batch_size
    if recipe.schedule in ("steps", "auto"):
        steps = recipe.steps
        if recipe.schedule == "auto":
            wanted = recipe.pool_passes * (labelled + unlabelled) / per_step
            steps = math.ceil(share * min(steps, wanted))
        return [len(part) for part in np.array_split(range(steps), min(recipe.epochs, steps))]
    images = unlabelled
    if recipe.schedule == "sample":
        budget = label_count(recipe.total_budget, labelled + unlabelled)
        images = labelled * (math.ceil(2 * budget / labelled) - 1) if labelled else 2 * budget
    return [math.ceil(max(images, labelled) / per_step)] * recipe.epochs
