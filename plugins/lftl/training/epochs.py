"""The epochs, steps and batches of one training on a pool."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, repeat
from typing import NamedTuple

import numpy as np

from lftl import ranks
from lftl.store.savepoints import Savepoint
from lftl.training import losses
from lftl.training.batches import endless_batches, epoch_lengths, shuffled_batches
from lftl.training.inference import outputs_of
from lftl.training.inputs import Inputs
from lftl.training.objectives.base import Context, Position, View
from lftl.training.objectives.registry import find_objective
from lftl.training.optimiser import STEPS_BETWEEN_CHECKS, Optimiser
from lftl.training.replay import Rehearsal, Replay
from lftl.training.replicas import replicated, share_of, share_statistics
from lftl.training.resuming import Task, run_resumably
from lftl.training.step_loss import StepLoss
from lftl.utils import progress
from lftl.utils.arrays import NO_ROWS, Rows


class SourceImages(NamedTuple):
    inputs: Inputs
    classes: Rows


class StepRows(NamedTuple):
    """What a step learns from. Any may be empty."""

    anchors: Rows  # places among the labelled images
    unlabelled: Rows  # pool rows
    source: Rows = NO_ROWS
    kept: tuple[int, Rows] = (0, NO_ROWS)  # an earlier domain, and rows of it


class Training:
    """Trains the context's network in place, with the recipe's objective.

    It runs this `share` of the `auto` schedule.
    """

    def __init__(
        self,
        context: Context,
        source: SourceImages | None = None,
        replay: Replay | None = None,
        share: float = 1.0,
        rehearsal: Rehearsal | None = None,
    ) -> None:
        self.context, self._source, self._share = context, source, share
        self._recipe, self._runtime, network = context.recipe, context.runtime, context.network
        network.classifier.requires_grad_(not self._recipe.freeze_classifier)
        self._objective = find_objective(self._recipe)(context)
        self._optimiser = Optimiser(network, self._recipe, self._runtime, self._objective)
        self._synchronised = replicated(network, list(self._objective.parameters()))
        self._loss = StepLoss(self._objective, replay, rehearsal)
        self._kept = rehearsal.domains if rehearsal else ()

    def run(self, rng: np.random.Generator, savepoint: Savepoint | None = None) -> int:
        """Gives the number of steps."""
        context = self.context
        for inputs in (part.inputs for part in (context, self._source, *self._kept) if part):
            inputs.prepare(np.arange(len(inputs)))
        state = {**self._optimiser.state, "bank": context.bank.features}
        counts = len(context.labelled), len(context.unlabelled)
        lengths = epoch_lengths(self._recipe, *counts, self._share)
        with progress.task("Adapting", sum(lengths)) as advance:
            run_resumably(self._tasks(lengths, rng, advance), state, savepoint, self._runtime, rng)
        self._optimiser.check_finite()
        share_statistics(context.network)
        return sum(lengths)

    def step(self, rows: StepRows, position: Position, rng: np.random.Generator) -> None:
        context, tensor = self.context, self._runtime.tensor
        views, labelled, source, kept = {}, None, None, None
        if len(at := share_of(rows.unlabelled)):
            views = self._objective.views(at, position, rng)
        if len(at := share_of(rows.anchors)):
            batch = context.inputs.batch(context.labelled[at], rng)
            labelled = View(batch, tensor(np.stack([at, context.classes[at]])))
        if self._source and len(at := share_of(rows.source)):
            source = View(self._source.inputs.batch(at, rng), tensor(self._source.classes[at]))
        if len(at := share_of(rows.kept[1])):
            inputs, targets = self._kept[rows.kept[0]]
            kept = View(inputs.batch(at, rng), tensor(targets[at]))
        loss = partial(self._loss, views, labelled, source, position, kept)
        self._optimiser.step(self._synchronised(loss))

    def _tasks(
        self, lengths: list[int], rng: np.random.Generator, advance: progress.Advance
    ) -> Iterator[Task]:
        batches, done, total = self._batches(rng), 0, sum(lengths)
        warm_up = self._recipe.warm_up_epochs / self._recipe.pool_passes * total
        for epoch, length in enumerate(lengths):
            yield partial(self._start_epoch, Position(epoch, len(lengths), done / total))
            seen = []
            for rows in islice(batches, length):
                done += 1
                self._optimiser.set_progress(done, total, warm_up)
                yield partial(self.step, rows, Position(epoch, len(lengths), done / total))
                if done % STEPS_BETWEEN_CHECKS == 0:
                    self._optimiser.check_finite()
                seen.append(rows.anchors)
                advance(1)
            if self._recipe.mixup_alpha and len(self.context.labelled) > 1:
                yield from self._mixup_pass(np.concatenate(seen), rng)

    def _batches(self, rng: np.random.Generator) -> Iterator[StepRows]:
        context, recipe, world = self.context, self._recipe, ranks.here().world
        # In a joint batch they also keep batch norm from fitting a few labelled images.
        used = recipe.learns_without_labels or recipe.joint_batches
        unlabelled = context.unlabelled if used else NO_ROWS
        source_count = len(self._source.classes) if self._source else 0
        labelled_size = world * recipe.labelled_batch_size
        return map(
            StepRows,
            endless_batches(np.arange(len(context.labelled)), labelled_size, rng),
            endless_batches(unlabelled, world * recipe.batch_size, rng),
            endless_batches(np.arange(source_count), labelled_size, rng),
            self._kept_batches(world * recipe.keep_batch_size, rng),
        )

    def _kept_batches(self, size: int, rng: np.random.Generator) -> Iterator[tuple[int, Rows]]:
        """The earlier domains take turns."""
        streams = [endless_batches(np.arange(len(d.inputs)), size, rng) for d in self._kept]
        turns = chain.from_iterable(map(enumerate, zip(*streams, strict=True)))
        return turns if streams else repeat((0, NO_ROWS))

    def _start_epoch(self, position: Position, _: np.random.Generator) -> None:
        context, runtime, network = self.context, self._runtime, self.context.network.eval()
        share_statistics(network)
        if len(rows := context.labelled):
            with runtime.autocast():
                features = outputs_of(lambda x: network(x)[0], context.inputs, rows, runtime)
            context.bank.update(runtime.tensor(np.arange(len(rows))), runtime.tensor(features))
        self._objective.start_epoch(position)

    def _mixup_pass(self, anchors: Rows, rng: np.random.Generator) -> Iterator[Task]:
        partners, size = rng.permutation(anchors), ranks.here().world * self._recipe.batch_size
        for at in map(share_of, shuffled_batches(np.arange(len(anchors)), size, rng)):
            yield partial(self._mixup_step, anchors[at], partners[at])

    def _mixup_step(self, own: Rows, other: Rows, rng: np.random.Generator) -> None:
        context, tensor = self.context, self._runtime.tensor
        shares = tensor(losses.mixup_shares(self._recipe.mixup_alpha, len(own), rng))
        first, second = (context.inputs.batch(context.labelled[at], rng) for at in (own, other))
        classes = tensor(context.classes[own]), tensor(context.classes[other])
        loss = partial(self._loss.mixup, losses.mix(first, second, shares), *classes, shares)
        self._optimiser.step(self._synchronised(loss))
