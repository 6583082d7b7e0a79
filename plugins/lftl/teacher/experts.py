"""The experts: each gives class probabilities for the whole pool, without using any label."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lftl.config.settings import Recipe
from lftl.teacher.propagation import Space
from lftl.utils.arrays import Floats, Rows, softmax

_MOST_SHUFFLES = 16


@dataclass(frozen=True)
class Opinions:
    """(N, C) logits on the pool."""

    model: Floats  # the model before it was adapted
    renormalised: Floats | None = None  # the same with batch norm's statistics from the pool
    names: Floats | None = None  # the guide's, from the class names

    def __getitem__(self, rows: Rows) -> "Opinions":
        others = (None if t is None else t[rows] for t in (self.renormalised, self.names))
        return replace(self, model=self.model[rows], renormalised=next(others), names=next(others))


class Expert(NamedTuple):
    name: str  # a field of `Opinions`, or "consensus"
    probabilities: Floats
    prior: float  # its weight until labels say otherwise


def consult(opinions: Opinions, space: Space, recipe: Recipe) -> list[Expert]:
    """The consensus, and each opinion twice: as it is, and without its bias and smoothed."""
    logits, names_trust = _consensus_logits(opinions, space, recipe)
    consensus = space.refine(logits, recipe.consensus_vote_scale)
    experts = [Expert("consensus", consensus, recipe.prior_consensus)]
    priors = {
        "model": recipe.prior_model,
        "renormalised": recipe.prior_renormalised,
        "names": recipe.prior_names * names_trust,
    }
    for name, prior in priors.items():
        if (logits := getattr(opinions, name)) is not None:
            smoothed = space.smooth(softmax(logits - logits.mean(axis=0)))
            experts += [Expert(name, softmax(logits), 0.0), Expert(name, smoothed, prior)]
    return experts


def _consensus_logits(opinions: Opinions, space: Space, recipe: Recipe) -> tuple[Floats, float]:
    """The model and the names combined, and the trust in the names, from 0 to 1.

    Two independent opinions agree beyond chance only if both know something. Names that mean
    nothing or mislead do not agree with the model, and then leave it as it is.
    """
    if opinions.names is None:
        return opinions.model, 0.0
    model, names = (_without_bias(logits, recipe) for logits in (opinions.model, opinions.names))
    by_model, by_names = softmax(model), softmax(names)
    names_trust = min(1.0, recipe.names_gain * _reliability(by_names, by_model, space))
    names_trust *= space.support(model.shape[1])
    model_discount = recipe.model_discount * (1 - _reliability(by_model, by_names, space))
    # One opinion alone cannot tell its own bias from a skewed pool.
    model = opinions.model + names_trust * (model - opinions.model)
    model_weight = 1 - names_trust * model_discount
    return model_weight * model + names_trust * recipe.names_weight * names, names_trust


def _reliability(opinion: Floats, other: Floats, space: Space) -> float:
    """From 0 to 1: how well `opinion` agrees with `other` on an image's neighbours.

    1 is as well as `other` agrees with itself there. The agreement is first shrunk (James-Stein)
    by its size under shuffled classes, which chance alone explains.
    """
    around = space.neighbours_vote(other)
    around, opinion, other = (_standardised(table) for table in (around, opinion, other))
    agreement, ceiling = np.vdot(around, opinion), np.vdot(around, other)
    if min(agreement, ceiling) <= 0:
        return 0.0
    shifts = range(1, min(opinion.shape[1], _MOST_SHUFFLES + 1))
    chance = np.mean([np.vdot(around, np.roll(opinion, shift, axis=1)) ** 2 for shift in shifts])
    return float(np.clip((agreement - chance / agreement) / ceiling, 0, 1))


def _standardised(table: Floats) -> Floats:
    centred = table - table.mean(axis=0)
    return centred / max(float(np.linalg.norm(centred)), 1e-12)


def _without_bias(logits: Floats, recipe: Recipe) -> Floats:
    """Less their mean, in which each predicted class counts alike however common it is."""
    logits, bias = logits - logits.mean(axis=1, keepdims=True), np.zeros_like(logits[0])
    for _ in range(recipe.centring_steps):
        probabilities = softmax(logits - bias)
        counts = probabilities.sum(axis=0)
        weights = probabilities @ (1 / (counts + 1))
        # A class that nothing falls in counts as one unbiased image would.
        bias = weights @ logits / (weights.sum() + np.count_nonzero(counts < 0.5) / 2)
    return logits - bias.astype(logits.dtype)
