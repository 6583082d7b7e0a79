"""What the other images of a pool say about each image's class."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from lftl.config.settings import Recipe
from lftl.teacher.graph import neighbour_graph
from lftl.utils.arrays import NO_ROWS, Floats, Rows, softmax
from lftl.utils.parallel import worker_count

_COLUMNS_AT_ONCE = 48


class Space:
    """A pool's N images as unit `points` (N, E), with their neighbour graph."""

    def __init__(self, points: Floats, recipe: Recipe) -> None:
        self.points, self._recipe = points, recipe
        self._graph = neighbour_graph(points, recipe)

    def diffuse(self, values: Floats) -> Floats:
        """(N, K) values spread along the graph. Columns go a few at a time, to stay in cache."""
        parts = np.array_split(values, math.ceil(values.shape[1] / _COLUMNS_AT_ONCE), axis=1)
        with ThreadPoolExecutor(worker_count()) as threads:
            return np.hstack(list(threads.map(self._diffuse_part, parts)))

    def smooth(self, probabilities: Floats) -> Floats:
        """(N, C) probabilities, averaged with their surroundings as far as the pool supports it."""
        spread, support = self.diffuse(probabilities), self.support(probabilities.shape[1])
        return support * spread / spread.sum(axis=1, keepdims=True) + (1 - support) * probabilities

    def neighbours_vote(self, probabilities: Floats) -> Floats:
        """The mean over the images one and two steps away, without the image itself."""
        near = self._graph @ probabilities
        further = self._graph @ near - self._returning * probabilities
        vote = (near + self._recipe.diffusion * further).clip(min=0)
        return vote / vote.sum(axis=1, keepdims=True).clip(min=1e-12)

    def linear_vote(self, probabilities: Floats) -> Floats:
        """Each image's prediction by a ridge regression on all the other images."""
        inverse, leverage = self._ridge
        mean = probabilities.mean(axis=0)
        centred = probabilities - mean
        fitted = self.points @ (inverse @ (self.points.T @ centred))
        return ((fitted - leverage * centred) / (1 - leverage) + mean).clip(min=0)

    def support(self, class_count: int) -> float:
        """From 0 to 1: how far the pool is large enough for an image's class to surround it."""
        size = len(self.points)
        return size / (size + self._recipe.images_per_class * class_count)

    def refine(
        self, logits: Floats, scale: float, rows: Rows = NO_ROWS, classes: Rows = NO_ROWS
    ) -> Floats:
        """Probabilities from `logits` and both votes, times `scale`. `rows` keep their `classes`.

        A vote has its full weight only if it tends to side with the logits on this pool.
        """
        recipe = self._recipe
        probabilities = _with_labels(softmax(logits), rows, classes)
        if not scale:
            return probabilities
        votes = {self.neighbours_vote: recipe.neighbour_vote, self.linear_vote: recipe.linear_vote}
        for vote in votes:
            backing = _backing(self._log_ratios(vote, probabilities), logits)
            votes[vote] *= scale * self.support(logits.shape[1])
            votes[vote] *= min(1.0, backing / recipe.full_backing)
        for _ in range(recipe.vote_steps):
            total = logits.copy()
            for vote, weight in votes.items():
                total += weight * self._log_ratios(vote, probabilities)
            probabilities = _with_labels(softmax(total), rows, classes)
        return probabilities

    def _log_ratios(self, vote: Callable[[Floats], Floats], probabilities: Floats) -> Floats:
        """A vote over each class's share, so that a common class does not swallow rare ones."""
        floor = self._recipe.vote_floor / probabilities.shape[1]
        return np.log((vote(probabilities) + floor) / (probabilities.mean(axis=0) + floor))

    def _diffuse_part(self, start: Floats) -> Floats:
        values = start
        for _ in range(self._recipe.diffusion_steps):
            values = self._graph @ values
            values *= self._recipe.diffusion
            values += start
        return values

    @cached_property
    def _returning(self) -> Floats:
        """(N, 1): the weight of going to a neighbour and back."""
        return self._graph.power(2).sum(axis=1)[:, None]

    @cached_property
    def _ridge(self) -> tuple[Floats, Floats]:
        """The regression's inverse Gram matrix, and each image's pull on its own fit."""
        points = self.points
        penalty = self._recipe.linear_vote_ridge * np.eye(points.shape[1], dtype=np.float32)
        inverse = np.linalg.inv(points.T @ points + penalty)
        return inverse, np.einsum("ne,ne->n", points @ inverse, points)[:, None]


def _backing(vote: Floats, logits: Floats) -> float:
    """From 0, chance, to 1: how much `vote` favours the logits' first choice over their second."""
    choices = np.argpartition(logits, (-2, -1), axis=1)[:, -2:]
    leads = np.diff(np.take_along_axis(vote, choices, axis=1))
    net = leads.sum() - np.linalg.norm(leads)  # less its standard error
    return max(0.0, float(net / max(np.abs(leads).sum(), 1e-12)))


def _with_labels(probabilities: Floats, rows: Rows, classes: Rows) -> Floats:
    probabilities[rows] = 0
    probabilities[rows, classes] = 1
    return probabilities
