"""The teacher's class probabilities for a pool."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lftl.config.settings import Recipe
from lftl.teacher.embedding import Embedding
from lftl.teacher.experts import Opinions, consult
from lftl.teacher.fusion import fuse
from lftl.teacher.open_set import no_class
from lftl.teacher.propagation import Space
from lftl.utils.arrays import NO_ROWS, Floats, Rows


class PseudoLabels(NamedTuple):
    probabilities: Floats  # (N, C), if some class fits; one-hot for a labelled image
    trust: dict[str, float]  # the weight of each opinion
    other: Floats | None = None  # (N,), that no class fits. None until an answer has said so


def teach(
    opinions: Opinions,
    embedding: Embedding,
    rows: Rows,
    classes: Rows,
    recipe: Recipe,
    others: Rows = NO_ROWS,
    spaces: Sequence[Space] = (),
) -> PseudoLabels:
    """Pseudo-labels from the `opinions`, the `embedding` and the `classes` of some `rows`.

    `others` are the rows for which the answer is that no class fits. `spaces` are the
    embedding's, if they have been built already.
    """
    spaces = spaces or spaces_of(embedding, recipe)
    if not len(others):
        return _among_classes(opinions, spaces, rows, classes, recipe)
    other = no_class(opinions, spaces, rows, others, recipe)
    size, class_count = opinions.model.shape
    probabilities, trust = (
        np.full((size, class_count), 1 / class_count, np.float32),
        dict[str, float](),
    )
    # Images of no class would skew each opinion's bias, and vote on their neighbours.
    if len(known := np.flatnonzero(other <= 0.5)):
        spaces = spaces_of(embedding[known], recipe)
        job = (opinions[known], spaces, np.searchsorted(known, rows), classes, recipe)
        probabilities[known], trust, _ = _among_classes(*job)
    return PseudoLabels(probabilities, trust, other)


def spaces_of(embedding: Embedding, recipe: Recipe) -> list[Space]:
    """That of the user's model and, last, that of the model and the guide together."""
    spaces = [Space(embedding.own, recipe)]
    if embedding.guide is not None:
        spaces.append(Space(embedding.points(recipe.guide_share), recipe))
    return spaces


def _among_classes(
    opinions: Opinions, spaces: Sequence[Space], rows: Rows, classes: Rows, recipe: Recipe
) -> PseudoLabels:
    if opinions.names is not None and not len(rows) and not np.ptp(opinions.model):
        opinions = Opinions(opinions.names)  # a new model knows nothing, and no label can judge
    experts = consult(opinions, spaces[-1], recipe)
    fitted = slice(recipe.teacher_labels)  # rows are ordered by a hash, so a random sample
    scores, weights = fuse(experts, spaces, rows[fitted], classes[fitted], recipe)
    trust = dict.fromkeys((expert.name for expert in experts), 0.0)
    for expert, weight in zip(experts, weights.tolist(), strict=True):
        trust[expert.name] += weight
    # Without labels there is nothing new to spread: the consensus has had its votes.
    scale = 1.0 if len(rows) else 0.0
    logits = scores / recipe.teacher_temperature
    return PseudoLabels(spaces[-1].refine(logits, scale, rows, classes), trust)
