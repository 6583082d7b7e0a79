"""Strategies that spread a batch over the feature space."""

import warnings

import numpy as np

from lftl.sampling.candidates import Candidates, Picks
from lftl.utils.arrays import Floats, blocks


def kmeans(candidates: Candidates, count: int) -> Picks:
    """The sample nearest to each of `count` cluster centres, the largest cluster first."""
    from sklearn.cluster import KMeans  # a second to import
    from sklearn.exceptions import ConvergenceWarning

    features = candidates.features()
    seed = int(candidates.rng().integers(2**31))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # copies
        clusters = KMeans(count, n_init=1, random_state=seed).fit(features)
    sizes = np.bincount(clusters.labels_, minlength=count)
    space, rows, scores = _Space(features), list[int](), []
    for centre in clusters.cluster_centers_[np.argsort(-sizes, kind="stable")]:
        distances = space.distances_to_nearest(centre[None])
        distances[rows] = np.inf
        rows.append(int(distances.argmin()))
        scores.append(distances[rows[-1]])
    return Picks(np.array(rows), np.array(scores))


def kcenter(candidates: Candidates, count: int) -> Picks:
    """Again and again, the sample farthest from all that are labelled or picked (Core-Set)."""
    features, labelled = candidates.features(), candidates.labelled_features()
    space, rows, scores = _Space(features), list[int](), []
    distances = space.distances_to_nearest(labelled if len(labelled) else features.mean(0)[None])
    for _ in range(count):
        rows.append(int(distances.argmax()))
        scores.append(distances[rows[-1]])
        to_pick = space.distances_to_nearest(features[rows[-1:]])
        only_centre = len(rows) == 1 and not len(labelled)  # the mean just gave a place to start
        distances = to_pick if only_centre else np.minimum(distances, to_pick)
        distances[rows] = -np.inf
    return Picks(np.array(rows), np.array(scores))


class _Space:
    def __init__(self, points: Floats) -> None:
        self._points = points
        self._squares = np.einsum("ij,ij->i", points, points)

    def distances_to_nearest(self, others: Floats) -> Floats:
        squares = np.einsum("ij,ij->i", others, others)
        nearest = [
            (squares - 2 * self._points[block] @ others.T).min(axis=1)
            for block in blocks(len(self._points), 8192)
        ]
        return np.sqrt((self._squares + np.concatenate(nearest)).clip(min=0))
