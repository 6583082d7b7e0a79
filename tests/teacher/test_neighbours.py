"""Embeddings and the neighbour graph."""

import numpy as np
from helpers import clusters

from lftl.config.settings import Recipe
from lftl.teacher import graph
from lftl.teacher.embedding import whiten
from lftl.teacher.graph import nearest
from lftl.utils.arrays import unit_rows
from lftl.utils.parallel import in_parallel


def test_whitening_lets_content_show_under_style():
    points, classes = clusters([100] * 4)
    styled = np.float32(np.hstack([points, np.random.default_rng(0).normal(0, 1.5, (400, 6))]))

    def purity(space):
        return (classes[nearest(space, np.arange(400), 20)[0]] == classes[:, None]).mean()

    assert purity(whiten(styled.__getitem__, 400, Recipe())) > purity(unit_rows(styled)) + 0.1


def test_the_index_finds_nearly_all_neighbours_and_always_the_same(cold_cache):
    points = unit_rows(clusters([1000] * 4)[0]).astype(np.float32)
    points[:40] = points[0]
    found, cosines = graph.nearly_nearest(points, 7, 32)
    exact = nearest(points, np.arange(4000), 7)[1]
    assert (cosines >= exact[:, -1:] - 1e-6).mean() > 0.95
    assert (found != np.arange(4000)[:, None]).mean() > 0.99
    assert np.array_equal(graph.nearly_nearest(points, 7, 32)[0], found)  # from the cache
    assert np.array_equal(
        next(in_parallel(graph._search, [(points, 7, 32, 5)], processes=True)), found
    )


def test_a_large_pool_gets_its_graph_from_the_index(cold_cache, monkeypatch):
    points = unit_rows(clusters([100] * 3)[0]).astype(np.float32)
    exact = graph.neighbour_graph(points, Recipe())
    monkeypatch.delattr(graph, "nearest")
    indexed = graph.neighbour_graph(points, Recipe(exact_graph_images=100))
    assert abs(indexed - exact).sum() < 0.02 * exact.sum()
