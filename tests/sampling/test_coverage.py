"""The default strategy."""

import tracemalloc
from dataclasses import replace

import numpy as np
from helpers import clusters

from lftl import cas_scores
from lftl.config.settings import Recipe
from lftl.sampling.candidates import Candidates
from lftl.sampling.coverage import coverage
from lftl.teacher.graph import nearest
from lftl.utils.arrays import unit_rows


def candidates(features, logits, labelled=0):
    features = np.float32(features)
    return Candidates(
        logits[labelled:],
        None,
        lambda: features[labelled:],
        lambda: features[:labelled],
        None,
        Recipe(),
    )


def test_coverage_is_plain_greedy_maximisation():
    rng = np.random.default_rng(0)
    features, logits = rng.normal(size=(205, 6)), rng.normal(size=(205, 4))
    points = unit_rows(features - features[5:].mean(axis=0))
    kernel = np.exp((points @ points[5:].T - 1) / 0.25)
    weights, chosen = 1.1 - cas_scores(logits[5:], in_probabilities=True), list(range(5))
    for _ in range(12):
        chosen.append(int((np.maximum(kernel, kernel[chosen].max(axis=0)) @ weights).argmax()))
    assert (coverage(candidates(features, logits, 5), 12).rows + 5).tolist() == chosen[5:]


def test_near_identical_frames_take_one_pick():
    rng = np.random.default_rng(0)
    features, logits = rng.normal(size=(360, 16)), 3 * rng.normal(size=(360, 4))
    features[:60], logits[:60] = features[0] + rng.normal(0, 0.02, (60, 16)), 0
    assert (coverage(candidates(features, logits), 10).rows < 60).sum() == 1


def test_a_large_pool_builds_no_square_matrix():
    points, classes = clusters([2500] * 8)
    tracemalloc.start()
    rows = coverage(candidates(points, np.zeros((20_000, 8))), 600).rows
    nearest(points, np.arange(20_000), 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000**2 * 4 / 8
    assert len(set(rows)) == 600
    assert len(set(classes[rows[:8]])) == 8


def test_the_first_picks_also_test_what_the_model_is_sure_of():
    points, classes = clusters([20, 60, 60])
    logits = np.float32(20 * np.eye(3)[classes] * (classes > 0)[:, None])

    def picked_classes(**settings):
        given = replace(candidates(points, logits), recipe=Recipe(lam=0, **settings))
        return sorted(classes[coverage(given, 3).rows])

    assert (picked_classes(), picked_classes(exploration=4)) == ([0, 0, 0], [0, 1, 2])
