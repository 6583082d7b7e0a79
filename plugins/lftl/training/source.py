"""Supervised training of the source model."""

import logging

import numpy as np
from torch.nn import functional

from lftl import progress
from lftl.arrays import Rows
from lftl.data.pixels import Pixels
from lftl.data.pool import Pool
from lftl.data.truth import Truth
from lftl.errors import LftlError
from lftl.models.backbones import describe_backbone
from lftl.models.network import Network
from lftl.models.records import new_network, record, weights_of
from lftl.models.split import split
from lftl.settings import Recipe
from lftl.store.checkpoint import Model
from lftl.training.activations import behind
from lftl.training.batches import shuffled_batches
from lftl.training.inference import infer
from lftl.training.inputs import ImageInputs, Inputs
from lftl.training.optimiser import Optimiser
from lftl.training.runtime import Runtime, choose_runtime

log = logging.getLogger(__name__)


def train_source_model(pool: Pool, truth: Truth, recipe: Recipe, device: str) -> Model:
    """The model from the epoch that did best on the validation split."""
    runtime = choose_runtime(device, recipe.precision)
    architecture, preprocessing, first_weights = describe_backbone(recipe)
    classes = truth.class_names()
    with runtime.seeded(recipe.seed) as rng:
        network = runtime.place(new_network(architecture, len(classes), recipe.crop, first_weights))
        inputs = ImageInputs(Pixels(pool, preprocessing), runtime, recipe.flip)
        targets = truth.of(inputs.pixels.pool.ids, classes)
        if len(set(targets.tolist())) < 2:
            raise LftlError("Training needs readable images of at least 2 classes.")
        trunk, tail = split(network, recipe.source_frozen)
        _fit(tail, behind(trunk, inputs, runtime), targets, recipe, runtime, rng)
    return record(network, architecture, classes, preprocessing)


def validation_split(targets: Rows, share: float, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Training and validation rows. One image of each class always stays in training."""
    order = rng.permutation(len(targets))
    spare = np.delete(order, np.unique(targets[order], return_index=True)[1])
    validation = np.sort(rng.permutation(spare)[: round(share * len(targets))])
    return np.setdiff1d(order, validation), validation


def _fit(
    network: Network,
    inputs: Inputs,
    targets: Rows,
    recipe: Recipe,
    runtime: Runtime,
    rng: np.random.Generator,
) -> None:
    training, validation = validation_split(targets, recipe.validation_share, rng)
    optimiser = Optimiser(
        network, recipe.source_lr, recipe.source_backbone_lr_scale, recipe, runtime
    )
    best_accuracy, best_weights = -1.0, None
    with progress.task("Training", recipe.source_epochs * len(training)) as advance:
        for epoch in range(recipe.source_epochs):
            batches = shuffled_batches(training, recipe.source_batch_size, rng)
            for step, rows in enumerate(batches, 1):
                optimiser.set_progress((epoch + step / len(batches)) / recipe.source_epochs)
                with runtime.autocast():
                    _, logits = network.train(len(rows) > 1)(inputs.batch(rows, rng))
                wanted = runtime.tensor(targets[rows])
                optimiser.step(
                    functional.cross_entropy(logits, wanted, label_smoothing=recipe.label_smoothing)
                )
                advance(len(rows))
            optimiser.check_finite()
            if len(validation):
                predicted = infer(network, inputs, validation, runtime)[1].argmax(axis=1)
                accuracy = float((predicted == targets[validation]).mean())
                log.info("Epoch %d: validation accuracy %.1f%%.", epoch + 1, 100 * accuracy)
                if accuracy >= best_accuracy:
                    best_accuracy, best_weights = accuracy, weights_of(network)
    if best_weights:
        network.load_state_dict({k: runtime.tensor(v) for k, v in best_weights.items()})
