"""Gradient steps on a round's images, through all the layers that the recipe does not freeze."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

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
from lftl.training.epochs import SourceImages, Training
from lftl.training.inference import infer
from lftl.training.inputs import ImageInputs, Inputs
from lftl.training.objectives.base import Context
from lftl.training.replay import KeptInputs, Rehearsal, Replay
from lftl.training.round_data import FULL_INTENSITY, AdaptationState, Intensity, RoundData
from lftl.training.runtime import Runtime
from lftl.utils.arrays import NO_ROWS, Floats, Rows


@dataclass
class Trainer:
    """Sets up a round's trainings and passes. It changes `network` in place."""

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
        stale = deep and self.prepare_batch_norm(start.deep)
        training = self.training(
            start.bank,
            frozen=self.recipe.frozen if deep else 1,
            first_outputs=self.pool_outputs if stale else lambda: (start.features, start.logits),
        )
        steps, context = training.run(self.rng, self.savepoint), training.context
        bank = context.bank.features.cpu().numpy()
        outputs = context.outputs("Pool pass")
        return AdaptationState(*outputs, bank, deep=deep or start.deep, steps=steps * deep)

    def prepare_batch_norm(self, was_trained: bool) -> bool:
        """Re-estimate it if the recipe says so and no round has yet. Says whether it did."""
        if due := self.recipe.renormalise and not was_trained:
            recalibrate_bn(self.network, self.images, self.recipe, self.runtime, self.rng)
        return due

    def training(
        self,
        bank: Floats,
        frozen: float,
        first_outputs: Callable[[], tuple[Floats, Floats]],
        left_out: Rows = NO_ROWS,
        intensity: Intensity = FULL_INTENSITY,
    ) -> Training:
        """The gradient steps, ready to run. They never see the pool rows `left_out`."""
        data, runtime, source, replay = self.data, self.runtime, None, None
        recipe = replace(self.recipe, lr=self.recipe.lr * intensity.rate)
        hold_early_layers(self.network.backbone, recipe.held)
        trunk, tail = split(self.network, frozen)
        inputs = inputs_after(trunk, self.images, runtime)
        if data.source:
            images, classes = data.source
            source = SourceImages(self._inputs_after(trunk, images), classes)
        if recipe.beta_replay and has_batch_norm(tail):
            old = data.guidance.base_classifier if data.guidance else classifier_of(tail)
            replay = Replay(tail, old, inputs, recipe, runtime, self.rng)
        kept = [KeptInputs(self._inputs_after(trunk, pool), wanted) for pool, wanted in data.kept]
        context = Context(
            network=tail,
            inputs=inputs,
            labelled=data.rows,
            classes=data.classes,
            unlabelled=np.setdiff1d(
                np.arange(len(inputs)), np.r_[data.rows, data.held_out, left_out]
            ),
            bank=AnchorBank(runtime.tensor(bank), recipe.bank_momentum),
            recipe=recipe,
            runtime=runtime,
            first_outputs=first_outputs,
            targets=data.guidance.targets.outputs if data.guidance else None,
        )
        rehearsal = Rehearsal(tail, kept, recipe, runtime) if kept else None
        return Training(context, source, replay, intensity.steps, rehearsal)

    def pool_outputs(self) -> tuple[Floats, Floats]:
        """The present network's (features, logits)."""
        pooled = StoredActivations(self.network.backbone, self.images, self.runtime)
        return infer(self.network.head(), pooled, np.arange(len(pooled)), self.runtime)

    @cached_property
    def images(self) -> ImageInputs:
        return self._images_of(self.data.pool)

    def _images_of(self, pool: Pool) -> ImageInputs:
        pixels = Pixels(pool, self.preprocessing)
        return ImageInputs(pixels, self.runtime, self.recipe.flip, self.recipe.distortion)

    def _inputs_after(self, trunk: nn.Module | None, pool: Pool) -> Inputs:
        return inputs_after(trunk, self._images_of(pool), self.runtime)
