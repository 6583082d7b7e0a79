"""The torch side of a round: which parts of the model learn, and in what order."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from lftl.arrays import Floats, Rows
from lftl.data.pixels import Pixels
from lftl.errors import LftlError
from lftl.models.network import Network
from lftl.models.records import record, restore
from lftl.models.split import split
from lftl.neighbours.consensus import Beliefs, Consensus
from lftl.neighbours.embedding import Embedding
from lftl.settings import Recipe
from lftl.store.checkpoint import Model
from lftl.training.activations import StoredActivations
from lftl.training.bank import AnchorBank
from lftl.training.batch_norm import renormalise
from lftl.training.effort import backbone_recipe, head_recipe, shift_is_large
from lftl.training.inference import infer
from lftl.training.inputs import ImageInputs, Inputs
from lftl.training.pseudo_labels import centroid_beliefs
from lftl.training.runtime import Runtime, choose_runtime
from lftl.training.vpa import Examples, Teacher, VpaRound

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lesson:
    """What one round learns from."""

    round: int
    pixels: Pixels
    rows: Rows  # the labelled ones
    classes: Rows
    source_predictions: Rows  # -1 for an image that the source model never saw
    source: tuple[Pixels, Rows] | None = None  # source images and their classes, for S-LFTL


@dataclass(frozen=True)
class Progress:
    """A model's state on the pool, before or after a round."""

    features: Floats
    logits: Floats
    bank: Floats  # a remembered feature for each labelled row; zero for a new one
    embedding: Embedding | None
    deep: bool  # whether the backbone has been trained on the pool
    consensus: Floats | None = None


def adapt_model(
    model: Model, start: Progress, lesson: Lesson, recipe: Recipe, device: str
) -> tuple[Model, Progress]:
    runtime = choose_runtime(device, recipe.precision)
    with runtime.seeded(recipe.seed, lesson.round) as rng:
        phases = _Phases(lesson, recipe, runtime, rng)
        network, beliefs = runtime.place(restore(model)), None
        deep = recipe.depth == "backbone" or (recipe.depth == "auto" and start.deep)
        if not deep:
            end, beliefs = phases.head(network, start, warm_up=lesson.round == 1)
            deep = recipe.depth == "auto" and shift_is_large(lesson.source_predictions, end.logits)
            if deep:
                log.info("The shift is large, so the backbone is trained too from now on.")
                network = runtime.place(restore(model))  # that head suits the old backbone only
        if deep:
            end = phases.backbone(network, start, beliefs)
    if not np.isfinite(end.logits).all():
        raise LftlError("Training ended in NaN, so no checkpoint was written. Lower `lr`.")
    return record(network, model.architecture, model.classes, model.preprocessing), end


@dataclass(frozen=True)
class _Phases:
    lesson: Lesson
    recipe: Recipe
    runtime: Runtime
    rng: np.random.Generator

    def head(
        self, network: Network, start: Progress, warm_up: bool = False, new_backbone: bool = False
    ) -> tuple[Progress, Beliefs | None]:
        """Train all that follows the backbone, on its stored outputs."""
        pooled = StoredActivations(network.backbone, self._images(self.lesson.pixels), self.runtime)
        if start.embedding and new_backbone:
            start = replace(start, embedding=replace(start.embedding, own=pooled.embedding()))
        teacher, head = self._teacher(start.embedding), network.head()
        recipe = head_recipe(self.recipe, len(pooled), warm_up)
        bank = self._train(head, network.backbone, pooled, start.bank, recipe, teacher, None)
        features, logits = infer(head, pooled, np.arange(len(pooled)), self.runtime)
        beliefs = teacher(features, logits) if teacher else None
        consensus = beliefs.targets if beliefs and start.embedding else None
        return replace(
            start, features=features, logits=logits, bank=bank, consensus=consensus
        ), beliefs

    def backbone(self, network: Network, start: Progress, beliefs: Beliefs | None) -> Progress:
        """Train all that the recipe does not freeze, then let the head settle."""
        pixels, teacher = self.lesson.pixels, self._teacher(start.embedding)
        if self.recipe.renormalise and not start.deep:
            renormalise(network, self._images(pixels), self.runtime, self.rng)
        elif teacher and not beliefs:
            beliefs = teacher(start.features, start.logits)  # spares a pass
        trunk, tail = split(network, self.recipe.frozen)
        inputs = self._inputs(trunk, pixels)
        recipe = backbone_recipe(self.recipe, len(inputs), self.runtime.device.type)
        bank = self._train(tail, trunk, inputs, start.bank, recipe, teacher, beliefs)
        trained = replace(start, bank=bank, deep=True)
        if self.recipe.head_epochs:
            return self.head(network, trained, new_backbone=True)[0]
        features, logits = infer(tail, inputs, np.arange(len(inputs)), self.runtime, "Pool pass")
        return Progress(features, logits, bank, embedding=None, deep=True)

    def _train(
        self,
        tail: Network,
        trunk: nn.Module | None,
        inputs: Inputs,
        anchors: Floats,
        recipe: Recipe,
        teacher: Teacher | None,
        beliefs: Beliefs | None,
    ) -> Floats:
        """Gives the bank as the training leaves it."""
        lesson, source = self.lesson, None
        if lesson.source:
            pixels, classes = lesson.source
            source = Examples(self._inputs(trunk, pixels), np.arange(len(classes)), classes)
        labelled = Examples(inputs, lesson.rows, lesson.classes)
        bank = AnchorBank(self.runtime.tensor(anchors), recipe.bank_momentum)
        VpaRound(tail, labelled, bank, recipe, self.runtime, self.rng, source).train(
            teacher, beliefs
        )
        return bank.features.cpu().numpy()

    def _teacher(self, embedding: Embedding | None) -> Teacher | None:
        if embedding:
            consensus = Consensus(embedding, self.lesson.rows, self.lesson.classes)
            return lambda _, logits: consensus(logits)
        return centroid_beliefs if self.recipe.pseudo_labels == "centroids" else None

    def _images(self, pixels: Pixels) -> ImageInputs:
        return ImageInputs(pixels, self.runtime, self.recipe.flip, self.recipe.distortion)

    def _inputs(self, trunk: nn.Module | None, pixels: Pixels) -> Inputs:
        images = self._images(pixels)
        return images if trunk is None else StoredActivations(trunk, images, self.runtime)
