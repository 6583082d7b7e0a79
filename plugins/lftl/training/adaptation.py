"""The torch side of a round: which parts of the model learn, and in what order."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch import nn

from lftl import ranks
from lftl.arrays import Floats, Mask, Rows, digest
from lftl.data.pixels import Pixels
from lftl.data.pool import Pool
from lftl.errors import LftlError
from lftl.models.network import Network
from lftl.models.records import record, restore
from lftl.models.split import hold_early_layers, split
from lftl.neighbours.consensus import Consensus, SourceVotes
from lftl.neighbours.embedding import Embedding
from lftl.settings import Recipe
from lftl.store.checkpoint import Model
from lftl.store.savepoints import Savepoint
from lftl.training.activations import StoredActivations, behind
from lftl.training.bank import AnchorBank
from lftl.training.batch_norm import renormalise
from lftl.training.effort import (
    backbone_recipe,
    has_collapsed,
    head_recipe,
    overturns_most,
    source_had_collapsed,
)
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
    pool: Pool
    rows: Rows  # the labelled ones
    classes: Rows
    fresh: Mask  # which of those labels are new in this round
    votes: SourceVotes
    source: tuple[Pool, Rows] | None = None  # source images and their classes, for S-LFTL

    def fingerprint(self) -> int:
        source = (self.source[0].digests, self.source[1]) if self.source else ()
        columns = (self.pool.digests, self.rows, self.classes, *source)
        return digest(b"".join(column.tobytes() for column in columns))


@dataclass(frozen=True)
class Standing:
    """A model's state on the pool, before or after a round."""

    features: Floats
    logits: Floats
    bank: Floats  # a remembered feature for each labelled row; zero for a new one
    embedding: Embedding | None
    deep: bool  # whether the backbone has been trained on the pool
    consensus: Floats | None = None


def adapt_model(
    model: Model, start: Standing, lesson: Lesson, recipe: Recipe, device: str, savepoints: Path
) -> tuple[Model, Standing]:
    runtime = choose_runtime(device, recipe.precision)
    job = (model.id, lesson.round, lesson.fingerprint(), runtime, ranks.here().world)
    with runtime.seeded(recipe.seed, lesson.round) as rng:
        phases = _Phases(lesson, Pixels(lesson.pool, model.preprocessing), recipe, runtime, rng)
        network = runtime.place(restore(model))
        deep = recipe.depth == "backbone" or (recipe.depth == "auto" and start.deep)
        if not deep:
            end = phases.head(network, start, warm_up=lesson.round == 1)
            if deep := recipe.depth == "auto" and _shift_is_large(lesson, start, end):
                log.info("The shift is large, so the backbone is trained too from now on.")
                network = runtime.place(restore(model))  # that head suits only the old backbone
        if deep:
            end = phases.backbone(network, start, Savepoint(savepoints, *job))
    if not np.isfinite(end.logits).all():
        raise LftlError("Training ended in NaN, so no checkpoint was written. Lower `lr`.")
    return record(network, model.architecture, model.classes, model.preprocessing), end


def _shift_is_large(lesson: Lesson, start: Standing, end: Standing) -> bool:
    source, rows, classes = lesson.votes.classes, lesson.rows, lesson.classes
    return (
        has_collapsed(start.logits, rows[lesson.fresh], classes[lesson.fresh])
        or source_had_collapsed(source, rows, classes, end.logits.shape[1])
        or overturns_most(source, end.logits)
    )


@dataclass(frozen=True)
class _Phases:
    lesson: Lesson
    pixels: Pixels
    recipe: Recipe
    runtime: Runtime
    rng: np.random.Generator

    def head(self, network: Network, start: Standing, warm_up: bool = False) -> Standing:
        """Train all that follows the backbone, on its stored outputs."""
        pooled, head = self._pooled(network), network.head()
        teacher = self._teacher(start.embedding)
        recipe = head_recipe(self.recipe, len(pooled), warm_up)
        bank = self._train(head, network.backbone, pooled, start, recipe, teacher)
        features, logits = infer(head, pooled, np.arange(len(pooled)), self.runtime)
        consensus = teacher(features, logits).targets if teacher and start.embedding else None
        return replace(start, features=features, logits=logits, bank=bank, consensus=consensus)

    def backbone(self, network: Network, start: Standing, savepoint: Savepoint) -> Standing:
        """Train all that the recipe does not freeze, then let the head settle."""
        pixels = self.pixels
        if self.recipe.renormalise and not start.deep:
            renormalise(network, self._images(pixels), self.runtime, self.rng)
            if self.recipe.pseudo_labels != "none":
                start = self._after_a_pass(network, start)
        hold_early_layers(network.backbone, self.recipe.held)
        trunk, tail = split(network, self.recipe.frozen)
        inputs = self._inputs(trunk, pixels)
        recipe = backbone_recipe(self.recipe, len(inputs), self.runtime.device.type)
        teacher = self._teacher(start.embedding)
        bank = self._train(tail, trunk, inputs, start, recipe, teacher, savepoint)
        if self.recipe.head_epochs:
            trained = self._after_a_pass(network, replace(start, bank=bank, deep=True))
            return self.head(network, trained)
        features, logits = infer(tail, inputs, np.arange(len(inputs)), self.runtime, "Pool pass")
        return Standing(features, logits, bank, embedding=None, deep=True)

    def _after_a_pass(self, network: Network, stale: Standing) -> Standing:
        pooled = self._pooled(network)
        features, logits = infer(network.head(), pooled, np.arange(len(pooled)), self.runtime)
        embedding = stale.embedding and replace(stale.embedding, own=pooled.embedding())
        return replace(stale, features=features, logits=logits, embedding=embedding)

    def _pooled(self, network: Network) -> StoredActivations:
        return StoredActivations(network.backbone, self._images(self.pixels), self.runtime)

    def _train(
        self,
        tail: Network,
        trunk: nn.Module | None,
        inputs: Inputs,
        start: Standing,
        recipe: Recipe,
        teacher: Teacher | None,
        savepoint: Savepoint | None = None,
    ) -> Floats:
        """Gives the bank as the training leaves it."""
        lesson, source = self.lesson, None
        if lesson.source:
            pixels, classes = Pixels(lesson.source[0], self.pixels.preprocessing), lesson.source[1]
            source = Examples(self._inputs(trunk, pixels), np.arange(len(classes)), classes)
        labelled = Examples(inputs, lesson.rows, lesson.classes)
        bank = AnchorBank(self.runtime.tensor(start.bank), recipe.bank_momentum)
        beliefs = teacher(start.features, start.logits) if teacher else None  # spares a pass
        vpa = VpaRound(tail, labelled, bank, recipe, self.runtime, source, teacher, beliefs)
        vpa.train(self.rng, savepoint)
        return bank.features.cpu().numpy()

    def _teacher(self, embedding: Embedding | None) -> Teacher | None:
        if embedding:
            known = self.lesson.rows, self.lesson.classes, self.lesson.votes
            consensus = ranks.once(lambda: Consensus(embedding, *known))
            return lambda _, logits: consensus(logits)
        return centroid_beliefs if self.recipe.pseudo_labels == "centroids" else None

    def _images(self, pixels: Pixels) -> ImageInputs:
        return ImageInputs(pixels, self.runtime, self.recipe.flip, self.recipe.distortion)

    def _inputs(self, trunk: nn.Module | None, pixels: Pixels) -> Inputs:
        return behind(trunk, self._images(pixels), self.runtime)
