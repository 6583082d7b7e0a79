"""Which rows each training step sees."""

import math
from collections.abc import Iterator

import numpy as np

from lftl import ranks
from lftl.arrays import Rows
from lftl.budget import label_count
from lftl.settings import Recipe


def shuffled_batches(rows: Rows, size: int, rng: np.random.Generator) -> list[Rows]:
    """One pass over `rows`. The batches are even, so batch norm never gets a small remainder."""
    return np.array_split(rng.permutation(rows), max(1, math.ceil(len(rows) / size)))


def endless_batches(rows: Rows, size: int, rng: np.random.Generator) -> Iterator[Rows]:
    while True:
        yield from shuffled_batches(rows, size, rng)


def epoch_lengths(recipe: Recipe, labelled: int, unlabelled: int) -> list[int]:
    """The number of steps in each epoch of a round."""
    if recipe.schedule == "steps":
        epochs = min(recipe.epochs, recipe.steps)
        return [len(part) for part in np.array_split(range(recipe.steps), epochs)]
    images = unlabelled
    if recipe.schedule == "sample":
        budget = label_count(recipe.total_budget, labelled + unlabelled)
        images = labelled * (math.ceil(2 * budget / labelled) - 1) if labelled else 2 * budget
    per_step = ranks.here().world * recipe.batch_size
    return [math.ceil(max(images, labelled) / per_step)] * recipe.epochs
