"""Which images belong to no class, from the answers that say so."""

from collections.abc import Sequence

import numpy as np

from lftl.config.settings import Recipe
from lftl.teacher.experts import Expert, Opinions
from lftl.teacher.fusion import fuse
from lftl.teacher.propagation import Space
from lftl.utils.arrays import Floats, Rows


def no_class(
    opinions: Opinions, spaces: Sequence[Space], known: Rows, others: Rows, recipe: Recipe
) -> Floats:
    """(N,) probabilities, from the rows that are `known` to have a class and the `others`."""
    space, size = spaces[-1], len(opinions.model)
    tables = [table for table in (opinions.model, opinions.names) if table is not None]
    ranks = [space.smooth(_two_columns(_rank(-table.max(axis=1)))) for table in tables]
    experts = [Expert("known", _two_columns(np.zeros(size, np.float32)), recipe.prior_known)]
    experts += [Expert("strange", rank, recipe.prior_strangeness / len(ranks)) for rank in ranks]
    rows = np.r_[known, others]
    answers = np.isin(rows, others).astype(np.intp)
    scores = fuse(experts, spaces, rows, answers, recipe)[0]
    return space.refine(scores / recipe.other_temperature, recipe.other_vote_scale, rows, answers)[
        :, 1
    ]


def _rank(values: Floats) -> Floats:
    return ((np.searchsorted(np.sort(values), values) + 0.5) / len(values)).astype(np.float32)


def _two_columns(second: Floats) -> Floats:
    return np.column_stack([1 - second, second])
