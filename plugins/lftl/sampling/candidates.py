"""What a strategy is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lftl.arrays import Floats, Rows
from lftl.settings import Recipe


@dataclass(frozen=True)
class Candidates:
    """The N unlabelled samples. Ties go to the earlier row.

    Features are functions because they are large and many strategies never look at them.
    """

    logits: Floats  # (N, C)
    previous: Floats | None  # (N, C), from the previous round's model
    features: Callable[[], Floats]  # (N, D)
    labelled_features: Callable[[], Floats]  # (M, D)
    classify: Callable[[Floats], Floats]  # logits for any features
    recipe: Recipe

    def __len__(self) -> int:
        return len(self.logits)

    def rng(self) -> np.random.Generator:
        """The same draws for a repeated question, and new ones once the pool has shrunk."""
        return np.random.default_rng([self.recipe.seed, len(self)])


class Picks(NamedTuple):
    """Rows of the candidates, first pick first, and the strategy's own measure of each."""

    rows: Rows
    scores: Floats


Strategy = Callable[[Candidates, int], Picks]


def lowest(scores: Floats, count: int) -> Picks:
    contenders = np.flatnonzero(scores <= np.partition(scores, count - 1)[count - 1])
    rows = contenders[np.argsort(scores[contenders], kind="stable")[:count]]
    return Picks(rows, scores[rows])


def highest(scores: Floats, count: int) -> Picks:
    rows = lowest(-scores, count).rows
    return Picks(rows, scores[rows])
