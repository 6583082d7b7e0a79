"""Coverage weighted by CAS: each pick stands for as many uncertain samples as it can.

After uncertainty herding (arXiv 2412.20644).
"""

import math
from itertools import starmap

import numpy as np

from lftl.config.settings import Recipe
from lftl.sampling.candidates import Candidates, Picks, highest
from lftl.sampling.cas import cas_of_parts
from lftl.utils.arrays import Floats, Rows, Table, blocks

_RECHECKED = 16


def coverage(candidates: Candidates, count: int) -> Picks:
    """The score of a pick is the weight of uncertainty that it newly covers."""
    all_points, covering, consensus = candidates.neighbourhood()
    uncertainty, rng = _uncertainty(candidates, consensus), candidates.rng()
    recipe = candidates.recipe
    # Until labels have tested a model, its certainty says little, and least with few classes.
    fading = 0.5 ** (len(covering) / recipe.exploration_half_life)
    uncertainty += fading * recipe.exploration / (candidates.logits[:1].shape[1] - 1)
    at_once = min(recipe.picks_per_shortlist, recipe.shortlist)
    longlist, uncertainty = _sample(uncertainty, recipe.shortlist * math.ceil(count / at_once), rng)
    points = all_points[longlist]  # in one go, as they may be spread over a large file
    free, rows, gains = np.arange(len(points)), list[int](), list[float]()
    while len(rows) < count:
        places, weights = _sample(uncertainty[free], recipe.shortlist, rng)
        shortlist = free[places]
        wanted = min(count - len(rows), at_once)
        covered_by = np.vstack([covering, points[rows]])
        picked = _greedy(points[shortlist], weights, covered_by, wanted, recipe)
        rows += shortlist[picked.rows].tolist()
        gains += picked.scores.tolist()
        free = np.delete(free, places[picked.rows])
    return Picks(longlist[rows], np.array(gains, np.float32))


def _uncertainty(candidates: Candidates, consensus: Table | None) -> Floats:
    """From 0 for the surest sample upwards. The teacher's view counts, if there is one."""

    def blended(rows: slice, now: Floats, before: Floats | None) -> tuple[Floats, Floats | None]:
        if consensus is None:
            return now, before
        towards_teacher = recipe.coverage_teacher_share * (np.log(consensus[rows] + 1e-9) - now)
        # Both move alike, so that CAS still contrasts this round's model with the last one.
        return now + towards_teacher, None if before is None else before + towards_teacher

    recipe, parts = candidates.recipe, starmap(blended, candidates.parts())
    scores = cas_of_parts(parts, recipe.alpha, recipe.lam, recipe.kappa, in_probabilities=True)
    return (1 + recipe.lam - scores).clip(min=1e-6)


def _sample(weights: Floats, size: int, rng: np.random.Generator) -> tuple[Rows, Floats]:
    """Priority sampling: rows, and weights whose sums estimate those of the whole pool."""
    if len(weights) <= size:
        return np.arange(len(weights)), weights
    rows, priorities = highest(weights / (1 - rng.random(len(weights))), size + 1)
    return rows[:-1], np.maximum(weights[rows[:-1]], priorities[-1]).astype(np.float32)


def _similarity(first: Floats, second: Floats, temperature: float) -> Floats:
    kernel = (first / temperature) @ second.T
    kernel -= 1 / temperature
    return np.exp(kernel, out=kernel)


def _greedy(points: Floats, weights: Floats, covering: Floats, count: int, recipe: Recipe) -> Picks:
    temperature = recipe.coverage_temperature
    kernel, covered = _similarity(points, points, temperature), np.zeros(len(points), np.float32)
    # A burst of near-identical frames is one thing to learn, however many frames it has.
    twins = (kernel > np.exp((recipe.twin_cosine - 1) / temperature)).sum(axis=1, dtype=np.float32)
    weights = weights / np.maximum(1, twins / recipe.most_twins)
    for block in blocks(len(covering), 1024):
        covered = np.maximum(covered, _similarity(covering[block], points, temperature).max(axis=0))

    def gains_of(rows: Rows | slice) -> Floats:
        return (kernel[rows] - covered).clip(min=0) @ weights

    gains = np.concatenate([gains_of(block) for block in blocks(len(points), 64)])
    rows, scores = list[int](), list[float]()
    while len(rows) < count:
        # Gains only fall, so a stale one is an upper bound and just the leaders need rechecking.
        leaders = highest(gains, min(_RECHECKED, len(gains) - len(rows))).rows
        gains[leaders] = gains_of(leaders)
        if (best := int(gains.argmax())) in leaders:
            rows.append(best)
            scores.append(gains[best])
            covered, gains[best] = np.maximum(covered, kernel[best]), -1
    return Picks(np.array(rows), np.array(scores))
