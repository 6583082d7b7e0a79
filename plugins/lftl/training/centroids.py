"""Targets for unlabelled images, from the structure of the whole pool."""

import numpy as np

from lftl.utils.arrays import Floats, softmax, unit_rows


def centroid_targets(features: Floats, logits: Floats) -> Floats:
    """SHOT's pseudo-labels, one-hot: the nearest class centroid by cosine, refined once."""
    points = unit_rows(np.column_stack([features, np.ones(len(features), np.float32)]))
    weights = softmax(logits)
    predicted = np.isin(np.arange(logits.shape[1]), logits.argmax(axis=1))
    for _ in range(2):
        cosines = points @ unit_rows(weights.T @ points).T
        nearest = np.where(predicted, cosines, -np.inf).argmax(axis=1)
        weights = np.eye(logits.shape[1], dtype=np.float32)[nearest]
    return weights
