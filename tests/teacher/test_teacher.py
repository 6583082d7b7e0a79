"""Whom the teacher trusts."""

import tracemalloc

import numpy as np
import pytest
from helpers import clusters

from lftl.config.settings import Recipe
from lftl.teacher.embedding import Embedding
from lftl.teacher.experts import Expert, Opinions
from lftl.teacher.fusion import fuse
from lftl.teacher.kernels import Kernel
from lftl.teacher.propagation import NO_ROWS, Space
from lftl.teacher.pseudo_labels import teach
from lftl.utils.arrays import softmax, unit_rows

POINTS, CLASSES = clusters([50] * 6)
TWO_OF_EACH = np.arange(0, 300, 25)
NOISE = unit_rows(np.random.default_rng(1).standard_normal((300, 16), np.float32))


def logits_for(classes, strength=4.0, noise=1.0, seed=0):
    draws = np.random.default_rng(seed).standard_normal((len(classes), 6))
    return np.float32(strength * np.eye(6)[classes] + noise * draws)


def accuracy(opinions, rows=NO_ROWS, points=POINTS, labels=CLASSES):
    verdict = teach(opinions, Embedding(points), rows, labels[rows], Recipe())
    return np.mean(verdict.probabilities.argmax(axis=1) == CLASSES)


def test_neighbours_mend_scattered_errors_without_a_label():
    model = logits_for(CLASSES, strength=1.5)
    assert np.mean(model.argmax(axis=1) == CLASSES) < 0.7
    assert accuracy(Opinions(model)) > 0.9


def test_a_label_for_each_class_overrules_a_collapsed_model():
    collapsed = Opinions(logits_for(0 * CLASSES, strength=10))
    assert accuracy(collapsed) == pytest.approx(1 / 6)
    assert accuracy(collapsed, TWO_OF_EACH[::2]) > 0.95


@pytest.mark.parametrize("labels", [0, 3, 12])
def test_a_right_model_is_left_alone_when_neighbours_mean_nothing(labels):
    model = logits_for(CLASSES, strength=6)
    assert accuracy(Opinions(model), TWO_OF_EACH[:labels], NOISE) >= 0.99


def test_a_skewed_pool_is_not_evened_out():
    points, classes = clusters([180, 10, 10])
    model = logits_for(classes, strength=5)
    verdict = teach(Opinions(model), Embedding(points), NO_ROWS, NO_ROWS, Recipe())
    assert np.array_equal(verdict.probabilities.argmax(axis=1), classes)


def test_good_names_help_before_any_label():
    model = logits_for(np.where(CLASSES < 4, CLASSES, 0), strength=2)
    assert accuracy(Opinions(model)) < 0.7
    assert accuracy(Opinions(model, names=logits_for(CLASSES, 8, seed=1))) > 0.98


@pytest.mark.parametrize("labels", [0, 12])
@pytest.mark.parametrize(
    "said", [(CLASSES + 1) % 6, 0 * CLASSES, np.random.default_rng(0).permutation(CLASSES)]
)
def test_names_that_mislead_or_mean_nothing_cost_nothing(said, labels):
    model, rows = logits_for(CLASSES, strength=2), TWO_OF_EACH[:labels]
    named = Opinions(model, names=logits_for(said, strength=10, seed=1))
    assert accuracy(named, rows) >= accuracy(Opinions(model), rows) - 0.01


def test_labels_move_trust_to_the_opinion_that_is_right():
    right, wrong = logits_for(CLASSES, 8), logits_for((CLASSES + 1) % 6, 8)
    for opinions, winner in (
        (Opinions(wrong, right), "renormalised"),
        (Opinions(wrong, None, right), "names"),
    ):
        trust = teach(opinions, Embedding(NOISE), TWO_OF_EACH, CLASSES[TWO_OF_EACH], Recipe()).trust
        assert trust[winner] > 0.9
        assert trust["model"] + trust["consensus"] < 0.1


def test_a_wrong_label_stays_on_its_own_image():
    labels = CLASSES.copy()
    labels[25] = 3
    assert accuracy(Opinions(logits_for(CLASSES)), TWO_OF_EACH, labels=labels) == 299 / 300


def test_fusion_is_the_gaussian_process_posterior():
    recipe = Recipe(
        signal_shares="0.8", residual_variances="0.5", prior_spread=0.4, label_dimensions=5
    )
    space, rows, guess = Space(POINTS, recipe), TWO_OF_EACH, softmax(logits_for(CLASSES, 1))
    scores, (weight,) = fuse([Expert("model", guess, 0.3)], [space], rows, CLASSES[rows], recipe)

    kernel = 0.5 * 0.8 * Kernel(space, rows, recipe).times(np.eye(12, dtype=np.float32))
    precision = np.linalg.inv(kernel[rows] + 0.5 * 0.2 * np.eye(12))
    x, y = guess[rows] - 1 / 6, np.eye(6)[CLASSES[rows]] - 1 / 6
    expected = (5 * np.sum(x * (precision @ y)) + 0.3 / 0.16) / (
        5 * np.sum(x * (precision @ x)) + 1 / 0.16
    )
    assert weight == pytest.approx(expected, rel=1e-4)
    assert np.allclose(scores, weight * guess + kernel @ precision @ (y - weight * x), atol=1e-4)


def test_no_vote_counts_the_image_itself():
    space, beliefs = Space(POINTS, Recipe()), np.float32(np.eye(7)[CLASSES])
    beliefs[0] = np.eye(7)[6]
    assert space.neighbours_vote(beliefs)[0, 6] == pytest.approx(0, abs=1e-6)
    assert space.linear_vote(beliefs)[0, 6] < 0.01


@pytest.mark.parametrize("size", [1, 2, 5])
def test_tiny_pools_keep_the_models_answers(size):
    rows = TWO_OF_EACH[::2][:size]
    model = logits_for(CLASSES[rows], strength=5)
    opinions = Opinions(model, model, logits_for(0 * rows, seed=1))
    for labelled in (NO_ROWS, np.arange(1)):
        embedding = Embedding(POINTS[rows], NOISE[rows])
        verdict = teach(opinions, embedding, labelled, CLASSES[rows][labelled], Recipe())
        assert np.array_equal(verdict.probabilities.argmax(axis=1), CLASSES[rows])


def test_a_large_pool_builds_no_square_matrix():
    points, classes = clusters([1500] * 6)
    rows = np.arange(0, 9000, 100)
    tracemalloc.start()
    verdict = teach(Opinions(logits_for(classes)), Embedding(points), rows, classes[rows], Recipe())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 9000**2 * 4 / 6
    assert np.mean(verdict.probabilities.argmax(axis=1) == classes) > 0.99
