"""The torch side of a round: from a stored model to an adapted one and its outputs."""

from dataclasses import dataclass

import numpy as np
from torch import nn

from lftl.arrays import Floats, Rows
from lftl.data.pixels import Pixels
from lftl.errors import LftlError
from lftl.models.records import record, restore
from lftl.models.split import split
from lftl.settings import Recipe
from lftl.store.checkpoint import Model
from lftl.training.activations import StoredActivations
from lftl.training.bank import AnchorBank
from lftl.training.batch_norm import renormalise
from lftl.training.inference import infer
from lftl.training.inputs import ImageInputs, Inputs
from lftl.training.runtime import Runtime, choose_runtime
from lftl.training.vpa import Examples, VpaRound


@dataclass(frozen=True)
class Lesson:
    """What one round learns from."""

    round: int
    pixels: Pixels
    rows: Rows  # the labelled ones
    classes: Rows
    bank: Floats  # a remembered feature for each labelled row; zero for a new one
    source: tuple[Pixels, Rows] | None = None  # source images and their classes, for S-LFTL


@dataclass(frozen=True)
class Adapted:
    model: Model
    features: Floats
    logits: Floats
    bank: Floats


def pool_pass(model: Model, pixels: Pixels, recipe: Recipe, device: str) -> tuple[Floats, Floats]:
    """(features, logits). The backbone's outputs stay cached for a round that trains the head."""
    runtime = choose_runtime(device, recipe.precision)
    trunk, head = split(runtime.place(restore(model)), frozen=1)
    inputs = _inputs(trunk, pixels, recipe, runtime)
    return infer(head, inputs, np.arange(len(inputs)), runtime)


def adapt_model(model: Model, lesson: Lesson, recipe: Recipe, device: str) -> Adapted:
    runtime = choose_runtime(device, recipe.precision)
    network = runtime.place(restore(model))
    bank = AnchorBank(runtime.tensor(lesson.bank), recipe.bank_momentum)
    with runtime.seeded(recipe.seed, lesson.round) as rng:
        if recipe.renormalise and lesson.round == 1:
            renormalise(network, ImageInputs(lesson.pixels, runtime), runtime, rng)
        trunk, tail = split(network, recipe.frozen)
        inputs, source = _inputs(trunk, lesson.pixels, recipe, runtime), None
        if lesson.source:
            pixels, classes = lesson.source
            source_inputs = _inputs(trunk, pixels, recipe, runtime)
            source = Examples(source_inputs, np.arange(len(classes)), classes)
        labelled = Examples(inputs, lesson.rows, lesson.classes)
        VpaRound(tail, labelled, bank, recipe, runtime, rng, source).train()
    features, logits = infer(tail, inputs, np.arange(len(inputs)), runtime, "Pool pass")
    if not np.isfinite(logits).all():
        raise LftlError("Training ended in NaN, so no checkpoint was written. Lower `lr`.")
    adapted = record(network, model.architecture, model.classes, model.preprocessing)
    return Adapted(adapted, features, logits, bank.features.cpu().numpy())


def _inputs(trunk: nn.Module | None, pixels: Pixels, recipe: Recipe, runtime: Runtime) -> Inputs:
    images = ImageInputs(pixels, runtime, recipe.flip)
    return images if trunk is None else StoredActivations(trunk, images, runtime)
