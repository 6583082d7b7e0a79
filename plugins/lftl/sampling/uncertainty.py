"""Strategies that rank each sample by the model's uncertainty about it."""

from collections.abc import Callable

import numpy as np

from lftl.sampling.candidates import Candidates, Picks, highest, lowest
from lftl.sampling.cas import cas_of_parts, top_two_gap
from lftl.utils.arrays import Floats, blocks, row_blocks, softmax

_BLOCK = 8192
_DROPOUT = 0.5
_DROPOUT_DRAWS = 20


def cas(candidates: Candidates, count: int) -> Picks:
    recipe, parts = candidates.recipe, (part[1:] for part in candidates.parts())
    in_probabilities = recipe.cas_space == "probability"
    return lowest(
        cas_of_parts(parts, recipe.alpha, recipe.lam, recipe.kappa, in_probabilities), count
    )


def random(candidates: Candidates, count: int) -> Picks:
    return lowest(candidates.rng().random(len(candidates)), count)


def entropy(candidates: Candidates, count: int) -> Picks:
    return highest(_of_probabilities(candidates, _entropy), count)


def least_confidence(candidates: Candidates, count: int) -> Picks:
    return lowest(_of_probabilities(candidates, lambda p: p.max(axis=1)), count)


def margin(candidates: Candidates, count: int) -> Picks:
    return lowest(_of_probabilities(candidates, top_two_gap), count)


def bald(candidates: Candidates, count: int) -> Picks:
    """The mutual information between the prediction and dropout on the features."""
    features = candidates.features()
    # All samples share each mask, so a draw is one model and a score depends on its sample alone.
    kept = candidates.rng().random((_DROPOUT_DRAWS, features.shape[1])) >= _DROPOUT
    masks = (kept / (1 - _DROPOUT)).astype(np.float32)

    def information(block: Floats) -> Floats:
        draws = np.stack([softmax(candidates.classify(block * mask)) for mask in masks])
        return _entropy(draws.mean(axis=0)) - _entropy(draws).mean(axis=0)

    scores = [information(features[block]) for block in blocks(len(features), _BLOCK)]
    return highest(np.concatenate(scores), count)


def _of_probabilities(candidates: Candidates, measure: Callable[[Floats], Floats]) -> Floats:
    logits = candidates.logits
    parts = (logits[block].astype(np.float32) for block in row_blocks(logits))
    return np.concatenate([measure(softmax(part)) for part in parts])


def _entropy(probabilities: Floats) -> Floats:
    return -(probabilities * np.log(probabilities.clip(min=1e-30))).sum(axis=-1)
