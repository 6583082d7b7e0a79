"""Coverage, propagation, the guide and the choice of depth."""

import tracemalloc

import numpy as np
import pytest
from helpers import answers_for, refused
from scipy.special import softmax

from lftl import cas_scores, rounds
from lftl.arrays import unit_rows
from lftl.neighbours import graph
from lftl.neighbours.consensus import Consensus, SourceVotes, balancing_strength
from lftl.neighbours.embedding import Embedding, whiten
from lftl.neighbours.graph import nearest
from lftl.sampling.candidates import Candidates
from lftl.sampling.coverage import coverage
from lftl.settings import Recipe
from lftl.store.checkpoint_file import load_checkpoint
from lftl.training import adaptation
from lftl.training.effort import (
    backbone_recipe,
    has_collapsed,
    overturns_most,
    source_had_collapsed,
)
from lftl.workers import in_parallel

NO_ROWS = np.empty(0, np.intp)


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


def clusters(sizes, seed=0):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(seed).normal(0, 0.1, (len(classes), 16))
    return unit_rows(np.float32(np.eye(16)[classes] + noise)), classes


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


@pytest.mark.parametrize("guided", [False, True])
def test_neighbours_and_one_label_overrule_the_model(guided):
    points, classes = clusters([12, 12, 12])
    logits = np.float32(np.eye(3)[classes])
    logits[0], logits[24:] = [0, 1, 0], [0.3, 0, 0]  # a lone error, and a whole cluster in doubt
    consensus = Consensus(
        Embedding(points, points if guided else None), np.array([30]), np.array([2])
    )
    assert np.array_equal(consensus(logits).targets.argmax(axis=1), classes)


def test_a_model_that_is_sure_and_rarely_contradicted_is_left_alone():
    points, classes = clusters([30, 30, 30])
    classes[0] = 1  # it looks like class 0
    logits = np.float32(5 * np.eye(3)[classes])

    def belief(margin):
        votes = SourceVotes(classes, np.full(90, margin, np.float32))
        return Consensus(Embedding(points), NO_ROWS, NO_ROWS, votes)(logits).targets[0].argmax()

    assert (belief(5), belief(0.1)) == (1, 0)


def test_a_skewed_pool_is_not_evened_out():
    points, classes = clusters([180, 10, 10, 0])
    beliefs = Consensus(Embedding(points), NO_ROWS, NO_ROWS)(np.float32(2 * np.eye(4)[classes]))
    assert np.array_equal(beliefs.targets.argmax(axis=1), classes)
    assert beliefs.prior[0] > 0.8
    assert balancing_strength(np.array([0.3, 0.2, 0.25, 0.25])) == 1


def test_labels_tell_a_collapsed_model_from_a_skewed_pool_and_from_hard_picks():
    sure, rows = np.tile([4.0, 0, 0, 0], (10, 1)), np.arange(10)
    assert has_collapsed(sure, rows, rows % 4)
    assert not has_collapsed(sure, rows, np.array([0] * 9 + [1]))
    assert not has_collapsed(np.tile([2.1, 2, 0, 0], (10, 1)), rows, np.ones(10, int))
    assert not has_collapsed(sure, NO_ROWS, NO_ROWS)
    assert source_had_collapsed(np.zeros(50, int), rows, rows % 4, 4)
    assert not source_had_collapsed(np.zeros(50, int), rows, rows % 2, 4)
    assert not source_had_collapsed(np.arange(50) % 4, rows, (rows + 1) % 4, 4)


def test_whitening_lets_content_show_under_style():
    points, classes = clusters([100] * 4)
    styled = np.float32(np.hstack([points, np.random.default_rng(0).normal(0, 1.5, (400, 6))]))

    def purity(space):
        return (classes[nearest(space, np.arange(400), 20)[0]] == classes[:, None]).mean()

    assert purity(whiten(styled.__getitem__, 400)) > purity(unit_rows(styled)) + 0.1


def test_effort_follows_shift_pool_and_hardware():
    logits = softmax(np.eye(10)[np.arange(100) % 10], axis=1)
    source = logits.argmax(axis=1)
    assert not overturns_most(np.where(np.arange(100) < 40, (source + 1) % 10, source), logits)
    assert overturns_most(np.zeros(100, int), logits)
    recipe = Recipe(schedule="auto", steps=32, batch_size=16)
    jobs = [(50, "cpu"), (2000, "cpu"), (10**6, "cpu"), (10**6, "cuda")]
    assert [backbone_recipe(recipe, *job).steps for job in jobs] == [32, 62, 128, 1024]


def test_without_a_shift_the_backbone_and_the_accuracy_are_kept(r0, source_images):
    options = {"pool": source_images, "recipe": "default", "guide": "none"}
    labels = answers_for(rounds.score(r0, budget=2, **options).images)
    adapted, source = rounds.adapt(r0, labels, **options), load_checkpoint(r0).model.weights.read()
    assert not adapted.history[-1].deep
    assert all(
        np.array_equal(v, source[k]) for k, v in adapted.model.weights.items() if "backbone" in k
    )
    assert rounds.evaluate(adapted).accuracy >= rounds.evaluate(r0, source_images).accuracy


def test_a_large_shift_trains_the_backbone_from_then_on(r0, pool, monkeypatch):
    monkeypatch.setattr(adaptation, "overturns_most", lambda *_: True)
    first = rounds.adapt(r0, pool=pool, recipe="default", guide="none", steps=2)
    monkeypatch.undo()
    second, layer = rounds.adapt(first), "backbone.layer2.0.conv1.weight"
    assert [entry.deep for entry in second.history] == [True, True]
    assert not np.array_equal(first.model.weights[layer], second.model.weights[layer])


def test_the_guide_informs_but_is_not_delivered(r0, pool, guide):
    guided, plain = (
        rounds.adapt(r0, pool=pool, recipe="default", guide=g, steps=2) for g in (guide, "none")
    )
    assert guided.model.id != plain.model.id
    assert guided.model.weights.keys() == plain.model.weights.keys()
    assert rounds.score(guided, guide="none").scores != rounds.score(guided).scores


def test_a_guide_that_cannot_be_loaded(r1):
    message = refused("score", "--cur", r1, "--strategy", "coverage", "--guide", "no_such_model")
    assert all(choice in message for choice in ("hub name", "folder", "none"))


def test_the_index_finds_nearly_all_neighbours_and_always_the_same(cold_cache):
    points = unit_rows(clusters([1000] * 4)[0]).astype(np.float32)
    points[:40] = points[0]
    found, cosines = graph.nearly_nearest(points, 7)
    exact = nearest(points, np.arange(4000), 7)[1]
    assert (cosines >= exact[:, -1:] - 1e-6).mean() > 0.95
    assert (found != np.arange(4000)[:, None]).mean() > 0.99
    assert np.array_equal(graph.nearly_nearest(points, 7)[0], found)  # from the cache
    assert np.array_equal(next(in_parallel(graph._search, [(points, 7, 5)], processes=True)), found)


def test_a_large_pool_gets_its_graph_from_the_index(cold_cache, monkeypatch):
    points = unit_rows(clusters([100] * 3)[0]).astype(np.float32)
    exact = graph.neighbour_graph(points)
    monkeypatch.setattr(graph, "_MOST_FOR_EXACT", 100)
    monkeypatch.delattr(graph, "nearest")
    assert abs(graph.neighbour_graph(points) - exact).sum() < 0.02 * exact.sum()
