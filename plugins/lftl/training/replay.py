"""Rehearsing earlier domains, with or without their images.

Batch norm's stored statistics describe the old domain. A network that normalises pool images by
the pool's own statistics therefore passes activations like the old domain's to each next layer.
Keeping that network's outputs as they were keeps much of the old domain's accuracy.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lftl.config.settings import Recipe
from lftl.models.network import Network, set_classifier
from lftl.training.batch_norm import recalibrate_bn
from lftl.training.inference import prepared
from lftl.training.inputs import Inputs
from lftl.training.runtime import Runtime
from lftl.utils.arrays import Floats


class KeptInputs(NamedTuple):
    inputs: Inputs
    targets: Floats  # (K, C)


class Rehearsal:
    """Images of earlier `domains`, on which `network` should keep its features and its targets."""

    def __init__(
        self, network: Network, domains: Sequence[KeptInputs], recipe: Recipe, runtime: Runtime
    ) -> None:
        self.domains, self._recipe, self._old = domains, recipe, _AsItWas(network, runtime)

    def loss(self, batch: Tensor, features: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
        drift = _drift(features, self._old(batch)[0])
        return functional.cross_entropy(logits, targets) + self._recipe.keep_feature_weight * drift


class Replay:
    """Call it with a batch of inputs for a loss on the weights of `network`.

    `classifier` is the one that suited the old domain.
    """

    def __init__(
        self,
        network: Network,
        classifier: Floats,
        inputs: Inputs,
        recipe: Recipe,
        runtime: Runtime,
        rng: np.random.Generator,
    ) -> None:
        self._recipe, self._runtime = recipe, runtime
        self._renormalised = _with_own_statistics(network).eval()
        recalibrate_bn(self._renormalised, inputs, recipe, runtime, rng)
        self._old = _AsItWas(self._renormalised, runtime)
        set_classifier(self._old.head.classifier, classifier)

    def __call__(self, batch: Tensor) -> Tensor:
        recipe, batch = self._recipe, batch[: self._recipe.replay_batch_size]
        old_features, old_logits = self._old(batch)
        with self._runtime.training(self._renormalised):
            features, logits = self._renormalised(batch)
        heat = recipe.replay_temperature
        new, old = (logits / heat).log_softmax(dim=1), (old_logits / heat).softmax(dim=1)
        divergence = heat**2 * functional.kl_div(new, old, reduction="batchmean")
        return divergence + recipe.replay_feature_weight * _drift(features, old_features)


class _AsItWas:
    """A network's (features, logits) before this training."""

    def __init__(self, network: Network, runtime: Runtime) -> None:
        self._backbone = prepared(network.backbone, runtime)
        self.head = copy.deepcopy(network.head()).eval()

    @torch.no_grad()
    def __call__(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        return self.head(self._backbone(batch))


def _drift(features: Tensor, old: Tensor) -> Tensor:
    return (features - old).square().sum() / old.square().sum().clamp(1e-12)


def _with_own_statistics(network: Network) -> Network:
    """A copy that shares the weights, but not batch norm's statistics."""
    shared: dict[int, nn.Parameter] = {id(weight): weight for weight in network.parameters()}
    return copy.deepcopy(network, shared)
