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
    """(N,) probabilities, from the rows that are `known` to have a class and the `others`.

    The answers are regressed on how strange each opinion finds an image, as classes are on the
    opinions themselves.
    """
    space, size = spaces[-1], len(opinions.model)
    tables = [table for table in (opinions.model, opinions.names) if table is not None]
    ranks = (_rank(-table.max(axis=1)) ** recipe.strangeness_power for table in tables)
    strangeness = [space.smooth(_two_columns(rank)) for rank in ranks]
    experts = [Expert("known", _two_columns(np.zeros(size, np.float32)), recipe.prior_known)]
    experts += [Expert("strange", s, recipe.prior_strangeness / len(tables)) for s in strangeness]
    answered = np.sort(np.r_[known, others])

    def scores_from(rows: Rows) -> Floats:
        return fuse(experts, spaces, rows, np.isin(rows, others).astype(np.intp), recipe)[0]

    fitted = answered[: recipe.teacher_labels]  # rows are ordered by a hash, so a random sample
    # Picks go to odd images, so alone they would make the whole pool look odd.
    typical = _typical(scores_from(fitted)[:, 1], answered, recipe)
    logits = scores_from(np.r_[fitted, typical]) / recipe.other_temperature
    answers = np.isin(answered, others).astype(np.intp)
    return space.refine(logits, recipe.other_vote_scale, answered, answers)[:, 1]


def _typical(scores: Floats, answered: Rows, recipe: Recipe) -> Rows:
    """A few unanswered rows of the lowest `scores`, which are taken to have a class."""
    least = np.flatnonzero(scores <= np.quantile(scores, recipe.typical_share))
    return np.setdiff1d(least, answered)[: recipe.typical_images]


def _rank(values: Floats) -> Floats:
    return ((np.searchsorted(np.sort(values), values) + 0.5) / len(values)).astype(np.float32)


def _two_columns(second: Floats) -> Floats:
    return np.column_stack([1 - second, second])
