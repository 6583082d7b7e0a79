"""One round of Visual Persistence-guided Adaptation: its epochs, steps and batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from lftl import ranks
from lftl.config.settings import Recipe
from lftl.models.network import Network
from lftl.store.savepoints import Savepoint
from lftl.training import losses
from lftl.training.bank import AnchorBank
from lftl.training.batches import endless_batches, epoch_lengths, shuffled_batches
from lftl.training.centroids import centroid_targets
from lftl.training.inference import infer, outputs_of
from lftl.training.inputs import Inputs
from lftl.training.objective import Objective
from lftl.training.optimiser import STEPS_BETWEEN_CHECKS, Optimiser
from lftl.training.replay import Replay
from lftl.training.replicas import replicated, share_of, share_statistics
from lftl.training.resuming import Task, run_resumably
from lftl.training.runtime import Runtime
from lftl.utils import progress
from lftl.utils.arrays import Floats, Rows


@dataclass(frozen=True)
class Examples:
    """The `rows` of `inputs` whose `classes` are known."""

    inputs: Inputs
    rows: Rows
    classes: Rows


@dataclass
class VpaRound:
    """Trains `network` in place. Anchor i of the bank is labelled example i.

    `targets` are pseudo-labels for all pool rows. SHOT's centroids renew them for each epoch.
    """

    network: Network
    labelled: Examples
    bank: AnchorBank
    recipe: Recipe
    runtime: Runtime
    source: Examples | None = None
    targets: Floats | None = None
    left_out: Rows | None = None  # unlabelled rows that no step may see
    effort: float = 1.0  # the share of the `auto` schedule to run
    replay: Replay | None = None

    def __post_init__(self) -> None:
        network, recipe, runtime = self.network, self.recipe, self.runtime
        network.classifier.requires_grad_(not recipe.freeze_classifier)
        self._unlabelled = np.setdiff1d(np.arange(len(self.labelled.inputs)), self.labelled.rows)
        if self.left_out is not None:
            self._unlabelled = np.setdiff1d(self._unlabelled, self.left_out)
        self._targets = None if self.targets is None else runtime.tensor(self.targets).clone()
        self._optimiser = Optimiser(network, recipe, runtime)
        forward = replicated(network, runtime, as_in_use=recipe.freeze_batch_norm)
        self._objective = Objective(forward, self.bank, recipe, self._targets, self.replay)

    def train(self, rng: np.random.Generator, savepoint: Savepoint | None = None) -> int:
        """Gives the number of steps."""
        for examples in filter(None, (self.labelled, self.source)):
            examples.inputs.prepare(np.arange(len(examples.inputs)))
        targets = {} if self._targets is None else {"targets": self._targets}
        state = {**self._optimiser.state, "bank": self.bank.features, **targets}
        counts = len(self.labelled.rows), len(self._unlabelled)
        lengths = epoch_lengths(self.recipe, *counts, self.effort)
        with progress.task("Adapting", sum(lengths)) as advance:
            run_resumably(self._tasks(lengths, rng, advance), state, savepoint, self.runtime, rng)
        self._optimiser.check_finite()
        share_statistics(self.network)
        return sum(lengths)

    def step(self, anchors: Rows, unlabelled: Rows, source: Rows, rng: np.random.Generator) -> None:
        """Learn from these labelled examples, pool rows and source examples. Any may be empty."""
        pool, tensor, given = self.labelled, self.runtime.tensor, dict[str, Tensor]()
        if len(rows := share_of(unlabelled)):
            given.update(unlabelled=pool.inputs.batch(rows, rng), rows=tensor(rows))
        if len(at := share_of(anchors)):
            given["labelled"] = pool.inputs.batch(pool.rows[at], rng)
            given.update(classes=tensor(pool.classes[at]), anchors=tensor(at))
        if self.source and len(at := share_of(source)):
            given["source"] = self.source.inputs.batch(self.source.rows[at], rng)
            given["source_classes"] = tensor(self.source.classes[at])
        self._optimiser.step(self._objective(given))

    def _tasks(
        self, lengths: list[int], rng: np.random.Generator, advance: progress.Advance
    ) -> Iterator[Task]:
        batches, done = self._batches(rng), 0
        warm_up = self.recipe.warm_up_epochs / self.recipe.pool_passes * sum(lengths)
        for length in lengths:
            yield partial(self._start_epoch, done > 0)
            seen = []
            for anchors, unlabelled, source in islice(batches, length):
                done += 1
                self._optimiser.set_progress(done, sum(lengths), warm_up)
                yield partial(self.step, anchors, unlabelled, source)
                if done % STEPS_BETWEEN_CHECKS == 0:
                    self._optimiser.check_finite()
                seen.append(anchors)
                advance(1)
            if self.recipe.mixup_alpha and len(self.labelled.rows) > 1:
                yield from self._mixup_pass(np.concatenate(seen), rng)

    def _batches(self, rng: np.random.Generator) -> Iterator[tuple[Rows, Rows, Rows]]:
        recipe, world = self.recipe, ranks.here().world
        # In a joint batch they also keep batch norm from fitting a few labelled images.
        used = recipe.learns_without_labels or recipe.joint_batches
        unlabelled = self._unlabelled if used else self._unlabelled[:0]
        source_count = len(self.source.rows) if self.source else 0
        labelled_size = world * recipe.labelled_batch_size
        return zip(
            endless_batches(np.arange(len(self.labelled.rows)), labelled_size, rng),
            endless_batches(unlabelled, world * recipe.batch_size, rng),
            endless_batches(np.arange(source_count), labelled_size, rng),
            strict=True,
        )

    def _start_epoch(self, renew_targets: bool, _: np.random.Generator) -> None:
        network, runtime, inputs = self.network.eval(), self.runtime, self.labelled.inputs
        share_statistics(network)
        if len(rows := self.labelled.rows):
            with runtime.autocast():
                features = outputs_of(lambda batch: network(batch)[0], inputs, rows, runtime)
            self.bank.update(runtime.tensor(np.arange(len(rows))), runtime.tensor(features))
        if renew_targets and self._targets is not None and self.recipe.pseudo_labels == "centroids":
            outputs = infer(network, inputs, np.arange(len(inputs)), runtime)
            self._targets.copy_(torch.from_numpy(centroid_targets(*outputs)))

    def _mixup_pass(self, anchors: Rows, rng: np.random.Generator) -> Iterator[Task]:
        partners, size = rng.permutation(anchors), ranks.here().world * self.recipe.batch_size
        for at in map(share_of, shuffled_batches(np.arange(len(anchors)), size, rng)):
            yield partial(self._mixup_step, anchors[at], partners[at])

    def _mixup_step(self, own: Rows, other: Rows, rng: np.random.Generator) -> None:
        examples, tensor, alpha = self.labelled, self.runtime.tensor, self.recipe.mixup_alpha
        draws = rng.beta(alpha, alpha, len(own))
        shares = tensor(np.maximum(draws, 1 - draws).astype(np.float32))
        first, second = (examples.inputs.batch(examples.rows[side], rng) for side in (own, other))
        own_classes, other_classes = tensor(examples.classes[own]), tensor(examples.classes[other])
        mixed = losses.mix(first, second, shares)
        self._optimiser.step(self._objective.mixup(mixed, own_classes, other_classes, shares))
