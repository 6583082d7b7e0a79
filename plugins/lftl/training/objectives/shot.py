"""SHOT: source hypothesis transfer (Liang, Hu and Feng, ICML 2020)."""

import numpy as np
import torch

from lftl.training.objectives.base import Position
from lftl.training.objectives.distillation import Distillation
from lftl.utils.arrays import Floats, softmax, unit_rows


class Shot(Distillation):
    """Information maximisation (L_ent), with pseudo-labels that each epoch renews."""

    def first_pseudo_labels(self) -> Floats:
        return centroid_targets(*self.context.first_outputs())

    def start_epoch(self, position: Position) -> None:
        if position.epoch:
            self.pseudo_labels.copy_(torch.from_numpy(centroid_targets(*self.context.outputs())))


def centroid_targets(features: Floats, logits: Floats) -> Floats:
    """(N, C) one-hot pseudo-labels: the nearest class centroid by cosine, refined once."""
    points = unit_rows(np.column_stack([features, np.ones(len(features), np.float32)]))
    weights = softmax(logits)
    predicted = np.isin(np.arange(logits.shape[1]), logits.argmax(axis=1))
    for _ in range(2):
        cosines = points @ unit_rows(weights.T @ points).T
        nearest = np.where(predicted, cosines, -np.inf).argmax(axis=1)
        weights = np.eye(logits.shape[1], dtype=np.float32)[nearest]
    return weights
