"""The teacher's class probabilities for a pool."""

from typing import NamedTuple

from lftl.config.settings import Recipe
from lftl.teacher.embedding import Embedding
from lftl.teacher.experts import Opinions, consult
from lftl.teacher.fusion import fuse
from lftl.teacher.propagation import Space
from lftl.utils.arrays import Floats, Rows


class PseudoLabels(NamedTuple):
    probabilities: Floats  # (N, C); one-hot for a labelled image
    trust: dict[str, float]  # the weight of each opinion


def teach(
    opinions: Opinions, embedding: Embedding, rows: Rows, classes: Rows, recipe: Recipe
) -> PseudoLabels:
    """Pseudo-labels from the `opinions`, the `embedding` and the `classes` of some `rows`."""
    spaces = [Space(embedding.own, recipe)]
    if embedding.guide is not None:
        spaces.append(Space(embedding.points(recipe.guide_share), recipe))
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
