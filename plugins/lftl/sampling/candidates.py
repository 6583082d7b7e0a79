"""What a strategy is given, and what it gives back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lftl.config.settings import Recipe
from lftl.utils.arrays import Floats, Rows, Table, row_blocks, unit_rows


class Neighbourhood(NamedTuple):
    """Unit rows to compare by cosine, and the teacher's class probabilities if there are any."""

    points: Table  # (N, E)
    labelled_points: Floats  # (M, E)
    consensus: Table | None = None  # (N, C)


@dataclass(frozen=True)
class Candidates:
    """The N unlabelled samples. Ties go to the earlier row.

    Features are functions because they are large and many strategies never look at them.
    """

    logits: Table  # (N, C)
    previous: Table | None  # (N, C), from the previous round's model
    features: Callable[[], Floats]  # (N, D)
    labelled_features: Callable[[], Floats]  # (M, D)
    classify: Callable[[Floats], Floats]  # logits for any features
    recipe: Recipe
    stored_neighbourhood: Callable[[], Neighbourhood] | None = None

    def neighbourhood(self) -> Neighbourhood:
        if self.stored_neighbourhood:
            return self.stored_neighbourhood()
        features = self.features()
        centre = features.mean(axis=0)
        return Neighbourhood(
            unit_rows(features - centre), unit_rows(self.labelled_features() - centre)
        )

    def parts(self) -> Iterator[tuple[slice, Floats, Floats | None]]:
        """(rows, logits, previous logits), so that a large pool is never in memory at once."""
        for block in row_blocks(self.logits):
            yield block, self.logits[block], None if self.previous is None else self.previous[block]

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
