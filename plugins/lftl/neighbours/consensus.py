"""What the model, the labels and the neighbours together believe about each image."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from lftl.arrays import Floats, Rows, softmax
from lftl.neighbours.embedding import Embedding
from lftl.neighbours.graph import neighbour_graph
from lftl.workers import worker_count

_LABEL_WEIGHT = 10.0  # a label counts as this many predictions
_FROM_NEIGHBOURS = 0.85
_SPREADING_STEPS = 20
_CLASSES_AT_ONCE = 48
_RIDGE = 3.0
_SMALL_SHIFT, _TRUST = 0.15, 1.0
_BALANCING = 0.85
_USUAL_BIAS = 0.06  # how uneven a shift alone makes predictions: KL from uniform, over ln(classes)


class Beliefs(NamedTuple):
    targets: Floats  # (N, C) probabilities
    prior: Floats  # (C,) the classes' estimated shares of the pool


class SourceVotes(NamedTuple):
    """What the source model said. For an image that it never saw: class -1 and margin 0."""

    classes: Rows
    margins: Floats  # of its logits


class Consensus:
    """Call it with a model's logits on the pool. `classes` are the labels of the pool's `rows`."""

    def __init__(
        self, embedding: Embedding, rows: Rows, classes: Rows, source: SourceVotes | None = None
    ) -> None:
        self._source = source
        self._graph, self._guide = neighbour_graph(embedding.points()), embedding.guide
        self._rows, self._classes = rows, classes
        self._weights = np.ones((len(embedding.own), 1), np.float32)
        self._weights[rows] = _LABEL_WEIGHT

    def __call__(self, logits: Floats) -> Beliefs:
        beliefs = self._with_labels(softmax(logits))
        if self._guide is not None:
            beliefs = self._with_labels(self._as_the_guide_sees(self._guide, beliefs))
        beliefs = self._spread(beliefs * self._weights)
        shares = _sharpened(beliefs).mean(axis=0)
        strength = balancing_strength(shares)
        balanced = beliefs / (shares + 0.1 / len(shares)) ** (_BALANCING * strength)
        if self._source:
            _defer(balanced, self._source)
        targets = self._with_labels(_sharpened(balanced))
        prior = (targets.mean(axis=0) + 1e-4) ** (1 - strength)
        return Beliefs(targets, prior / prior.sum())

    def _with_labels(self, beliefs: Floats) -> Floats:
        beliefs[self._rows] = 0
        beliefs[self._rows, self._classes] = 1
        return beliefs

    def _as_the_guide_sees(self, guide: Floats, beliefs: Floats) -> Floats:
        """Ridge regression keeps only what the guide's features explain, which few errors are."""
        weighted, mean = (guide * self._weights).T, beliefs.mean(axis=0)
        gram = weighted @ guide + _RIDGE * np.eye(guide.shape[1], dtype=np.float32)
        fitted = guide @ np.linalg.solve(gram, weighted @ (beliefs - mean)) + mean
        return _sharpened(fitted.clip(min=1e-3))

    def _spread(self, start: Floats) -> Floats:
        """Classes spread independently, and a few at a time stay in a core's cache."""
        parts = np.array_split(start, math.ceil(start.shape[1] / _CLASSES_AT_ONCE), axis=1)
        with ThreadPoolExecutor(worker_count()) as threads:
            return np.hstack(list(threads.map(self._spread_part, parts)))

    def _spread_part(self, start: Floats) -> Floats:
        beliefs, kept = start, (1 - _FROM_NEIGHBOURS) * start
        for _ in range(_SPREADING_STEPS):
            beliefs = self._graph @ beliefs
            beliefs *= _FROM_NEIGHBOURS
            beliefs += kept
        return beliefs


def balancing_strength(shares: Floats) -> float:
    """1 while a shift's bias could explain uneven predictions; near 0 once only the pool can."""
    unevenness = float(shares @ np.log(shares * len(shares) + 1e-9))
    usual = _USUAL_BIAS * float(np.log(len(shares)))
    return (usual / max(unevenness, usual)) ** 2


def _defer(beliefs: Floats, source: SourceVotes) -> None:
    """If neighbours rarely contradict the source model, they are the likelier to be wrong."""
    seen = np.flatnonzero(source.classes >= 0)
    overturned = np.count_nonzero(beliefs[seen].argmax(axis=1) != source.classes[seen])
    trust = _TRUST * max(0.0, 1 - overturned / (_SMALL_SHIFT * max(1, len(seen))))
    beliefs[seen, source.classes[seen]] *= np.exp(trust * source.margins[seen].clip(max=10))


def _sharpened(beliefs: Floats) -> Floats:
    squares = beliefs**2
    return squares / squares.sum(axis=1, keepdims=True)
