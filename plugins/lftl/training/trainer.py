"""Gradient steps on a round's images, through all the layers that the recipe does not freeze."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import nn

from lftl.config.preprocessing import Preprocessing
from lftl.config.settings import Recipe
from lftl.data.pixels import Pixels
from lftl.data.pool import Pool
from lftl.models.network import Network, classifier_of
from lftl.models.split import hold_early_layers, split
from lftl.store.savepoints import Savepoint
from lftl.training.activations import StoredActivations, inputs_after
from lftl.training.bank import AnchorBank
from lftl.training.batch_norm import has_batch_norm, recalibrate_bn
from lftl.training.centroids import centroid_targets
from lftl.training.inference import infer
from lftl.training.inputs import ImageInputs, Inputs
from lftl.training.replay import Replay
from lftl.training.round_data import AdaptationState, RoundData
from lftl.training.runtime import Runtime
from lftl.training.vpa import Examples, VpaRound
from lftl.utils.arrays import Floats, Rows


class Effort(NamedTuple):
    """Shares of the `auto` schedule's steps and of the learning rate."""

    steps: float = 1.0
    rate: float = 1.0


FULL_EFFORT = Effort()


@dataclass
class Trainer:
    """Changes `network` in place."""

    network: Network
    data: RoundData
    preprocessing: Preprocessing
    recipe: Recipe
    runtime: Runtime
    rng: np.random.Generator
    savepoint: Savepoint

    def run(self, start: AdaptationState) -> AdaptationState:
        """A whole round without the teacher, as in the paper."""
        deep = self.recipe.depth == "backbone"
        features, logits = start.features, start.logits
        centroids = self.recipe.pseudo_labels == "centroids"
        if deep and self.prepare_batch_norm(start) and centroids:
            features, logits = self.pool_outputs()
        vpa = self.steps(
            start.bank,
            frozen=self.recipe.frozen if deep else 1,
            targets=centroid_targets(features, logits) if centroids else None,
        )
        steps = vpa.train(self.rng, self.savepoint)
        inputs = vpa.labelled.inputs
        outputs = infer(vpa.network, inputs, np.arange(len(inputs)), self.runtime, "Pool pass")
        bank = vpa.bank.features.cpu().numpy()
        return AdaptationState(*outputs, bank, deep=deep or start.deep, steps=steps * deep)

    def prepare_batch_norm(self, start: AdaptationState) -> bool:
        """Re-estimate it if the recipe says so and no round has yet. Says whether it did."""
        if due := self.recipe.renormalise and not start.deep:
            recalibrate_bn(self.network, self.images, self.recipe, self.runtime, self.rng)
        return due

    def steps(
        self,
        bank: Floats,
        frozen: float,
        targets: Floats | None,
        left_out: Rows | None = None,
        effort: Effort = FULL_EFFORT,
    ) -> VpaRound:
        """The training, ready to run. It never sees the rows `left_out`."""
        data, runtime, source, replay = self.data, self.runtime, None, None
        recipe = replace(self.recipe, lr=self.recipe.lr * effort.rate)
        hold_early_layers(self.network.backbone, recipe.held)
        trunk, tail = split(self.network, frozen)
        inputs = inputs_after(trunk, self.images, runtime)
        if data.source:
            images, classes = data.source
            source = Examples(self._inputs_after(trunk, images), np.arange(len(classes)), classes)
        if recipe.beta_replay and has_batch_norm(tail):
            old = data.guidance.base_classifier if data.guidance else classifier_of(tail)
            replay = Replay(tail, old, inputs, recipe, runtime, self.rng)
        anchors = AnchorBank(runtime.tensor(bank), recipe.bank_momentum)
        labelled = Examples(inputs, data.rows, data.classes)
        return VpaRound(
            tail,
            labelled,
            anchors,
            recipe,
            runtime,
            source,
            targets,
            left_out,
            effort.steps,
            replay,
        )

    def pooled(self, pool: Pool | None = None) -> StoredActivations:
        """The present backbone's outputs, by default on the round's pool."""
        images = self.images if pool is None else self._images_of(pool)
        return StoredActivations(self.network.backbone, images, self.runtime)

    def pool_outputs(self, pooled: StoredActivations | None = None) -> tuple[Floats, Floats]:
        """(features, logits)."""
        pooled = pooled or self.pooled()
        return infer(self.network.head(), pooled, np.arange(len(pooled)), self.runtime)

    @cached_property
    def images(self) -> ImageInputs:
        return self._images_of(self.data.pool)

    def _images_of(self, pool: Pool) -> ImageInputs:
        pixels = Pixels(pool, self.preprocessing)
        return ImageInputs(pixels, self.runtime, self.recipe.flip, self.recipe.distortion)

    def _inputs_after(self, trunk: nn.Module | None, pool: Pool) -> Inputs:
        return inputs_after(trunk, self._images_of(pool), self.runtime)
