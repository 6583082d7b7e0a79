"""Supervised training of the source model."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from lftl import ranks
from lftl.config.settings import Recipe
from lftl.data.depth import with_white_levels
from lftl.data.pixels import Pixels, readable
from lftl.data.pool import Pool
from lftl.data.truth import Truth
from lftl.errors import LftlError
from lftl.models.backbones import describe_backbone
from lftl.models.exporting import plain_classifier
from lftl.models.network import Network
from lftl.models.records import load_weights, new_network, record, weights_of
from lftl.models.split import split
from lftl.store.checkpoint import Model, fingerprint
from lftl.store.savepoints import Savepoint
from lftl.training.activations import inputs_after
from lftl.training.batches import shuffled_batches
from lftl.training.devices import choose_runtime
from lftl.training.inference import infer
from lftl.training.inputs import ImageInputs, Inputs
from lftl.training.optimiser import STEPS_BETWEEN_CHECKS, Optimiser, for_source_training
from lftl.training.replicas import replicated, share_of, share_statistics
from lftl.training.resuming import Task, run_resumably
from lftl.training.runtime import Runtime
from lftl.training.step_loss import training_forward
from lftl.utils import progress
from lftl.utils.arrays import Rows, digest

log = logging.getLogger(__name__)


def train_source_model(
    pool: Pool, truth: Truth, recipe: Recipe, device: str, savepoints: Path
) -> Model:
    """The model from the epoch that did best on the validation split."""
    choose_runtime(device)  # a wrong device fails before the images are decoded
    pool = with_white_levels(pool, recipe.white_level)
    pool, classes = readable(pool, describe_backbone(recipe)[1]), truth.class_names()
    targets = truth.of(pool.ids, classes)
    if len(set(targets.tolist())) < 2:
        raise LftlError("Training needs readable images of at least 2 classes.")
    return ranks.everywhere(_train, pool, targets, classes, recipe, device, savepoints)


def validation_split(targets: Rows, share: float, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Training and validation rows. One image of each class always stays in training."""
    order = rng.permutation(len(targets))
    spare = np.delete(order, np.unique(targets[order], return_index=True)[1])
    validation = np.sort(rng.permutation(spare)[: round(share * len(targets))])
    return np.setdiff1d(order, validation), validation


def _train(
    pool: Pool, targets: Rows, classes: Sequence[str], recipe: Recipe, device: str, savepoints: Path
) -> Model:
    runtime = choose_runtime(device, recipe.precision)
    architecture, preprocessing, first_weights = describe_backbone(recipe)
    with runtime.seeded(recipe.seed) as rng:
        network = new_network(architecture, len(classes), preprocessing.shape, first_weights)
        with torch.random.fork_rng(devices=[]):  # what could not be exported is refused now
            plain_classifier(record(network, architecture, classes, preprocessing))
        start, data = fingerprint(weights_of(network)), pool.digests.tobytes() + targets.tobytes()
        trunk, tail = split(runtime.place(network), recipe.source_frozen)
        inputs = inputs_after(
            trunk, ImageInputs(Pixels(pool, preprocessing), runtime, recipe.flip), runtime
        )
        savepoint = Savepoint(savepoints, start, digest(data), runtime, ranks.here().world)
        _Training(tail, inputs, targets, recipe, runtime).run(rng, savepoint)
    return record(network, architecture, classes, preprocessing)


@dataclass
class _Training:
    network: Network
    inputs: Inputs
    targets: Rows
    recipe: Recipe
    runtime: Runtime

    def __post_init__(self) -> None:
        network, recipe, runtime = self.network, self.recipe, self.runtime
        self._optimiser = Optimiser(network, for_source_training(recipe), runtime)
        self._synchronised = replicated(network)
        self._best = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        self._most_right = torch.tensor(0)

    def run(self, rng: np.random.Generator, savepoint: Savepoint) -> None:
        self.inputs.prepare(np.arange(len(self.inputs)))
        training, validation = validation_split(self.targets, self.recipe.validation_share, rng)
        best = {f"best.{name}": tensor for name, tensor in self._best.items()}
        state = {**self._optimiser.state, **best, "most_right": self._most_right}
        with progress.task("Training", self.recipe.source_epochs * len(training)) as advance:
            tasks = self._tasks(training, validation, rng, advance)
            run_resumably(tasks, state, savepoint, self.runtime, rng)
        load_weights(self.network, self._best)

    def _tasks(
        self, training: Rows, validation: Rows, rng: np.random.Generator, advance: progress.Advance
    ) -> Iterator[Task]:
        epochs, size = self.recipe.source_epochs, ranks.here().world * self.recipe.source_batch_size
        for epoch in range(epochs):
            batches = shuffled_batches(training, size, rng)
            for step, rows in enumerate(batches, 1):
                self._optimiser.set_progress(epoch + step / len(batches), epochs)
                yield partial(self._step, share_of(rows))
                if step % STEPS_BETWEEN_CHECKS == 0 or step == len(batches):
                    self._optimiser.check_finite()
                advance(len(rows))
            yield partial(self._keep_if_best, epoch, validation)

    def _step(self, rows: Rows, rng: np.random.Generator) -> None:
        classes, smoothing = self.runtime.tensor(self.targets[rows]), self.recipe.label_smoothing

        def loss() -> torch.Tensor:
            _, logits = training_forward(self.network, self.inputs.batch(rows, rng), self.runtime)
            return functional.cross_entropy(logits, classes, label_smoothing=smoothing)

        self._optimiser.step(self._synchronised(loss))

    def _keep_if_best(self, epoch: int, validation: Rows, _: np.random.Generator) -> None:
        share_statistics(self.network)
        right = 0
        if len(validation):
            predicted = infer(self.network, self.inputs, validation, self.runtime)[1].argmax(axis=1)
            right = int((predicted == self.targets[validation]).sum())
            log.info(
                "Epoch %d: validation accuracy %.1f%%.", epoch + 1, 100 * right / len(validation)
            )
        if right >= self._most_right:
            self._most_right.fill_(right)
            for name, tensor in self.network.state_dict().items():
                self._best[name].copy_(tensor)
