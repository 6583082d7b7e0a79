"""One round of Visual Persistence-guided Adaptation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lftl import progress
from lftl.arrays import Floats, Rows
from lftl.models.network import Network
from lftl.neighbours.consensus import Beliefs
from lftl.settings import Recipe
from lftl.training import losses
from lftl.training.bank import AnchorBank
from lftl.training.batches import endless_batches, epoch_lengths, shuffled_batches
from lftl.training.inference import infer, run_batches
from lftl.training.inputs import Inputs
from lftl.training.optimiser import Optimiser
from lftl.training.runtime import Runtime

Teacher = Callable[[Floats, Floats], Beliefs]  # from the pool's features and logits


@dataclass(frozen=True)
class Examples:
    """The `rows` of `inputs` whose `classes` are known."""

    inputs: Inputs
    rows: Rows
    classes: Rows


@dataclass
class VpaRound:
    """Trains `network` in place. Anchor i of the bank is labelled example i."""

    network: Network
    labelled: Examples
    bank: AnchorBank
    recipe: Recipe
    runtime: Runtime
    rng: np.random.Generator
    source: Examples | None = None

    def __post_init__(self) -> None:
        recipe, inputs = self.recipe, self.labelled.inputs
        self.network.classifier.requires_grad_(not recipe.freeze_classifier)
        self._optimiser = Optimiser(
            self.network, recipe.lr, recipe.backbone_lr_scale, recipe, self.runtime
        )
        self._unlabelled = np.setdiff1d(np.arange(len(inputs)), self.labelled.rows)
        self._beliefs: tuple[Tensor, ...] = ()

    def train(self, teacher: Teacher | None = None, beliefs: Beliefs | None = None) -> None:
        """The teacher is asked before each epoch. `beliefs`, if given, serve for the first."""
        lengths = epoch_lengths(self.recipe, len(self.labelled.rows), len(self._unlabelled))
        batches, done = self._batches(), 0
        with progress.task("Adapting", sum(lengths)) as advance:
            for length in lengths:
                self._refresh_bank()
                if teacher:
                    self._believe(beliefs if beliefs and not done else teacher(*self._outputs()))
                seen = []
                for _ in range(length):
                    done += 1
                    self._optimiser.set_progress(done / sum(lengths))
                    anchors, unlabelled, source = next(batches)
                    self.step(anchors, unlabelled, source)
                    seen.append(anchors)
                    advance(1)
                if self.recipe.mixup_alpha and len(self.labelled.rows) > 1:
                    self._mixup_pass(np.concatenate(seen))
        self._optimiser.check_finite()

    def step(self, anchors: Rows, unlabelled: Rows, source: Rows) -> None:
        """Learn from these labelled examples, pool rows and source examples. Any may be empty."""
        recipe, pool = self.recipe, self.labelled
        wanted = {
            "unlabelled": (pool.inputs, unlabelled),
            "labelled": (pool.inputs, pool.rows[anchors]),
        }
        if self.source:
            wanted["source"] = (self.source.inputs, self.source.rows[source])
        batches = {k: of.batch(rows, self.rng) for k, (of, rows) in wanted.items() if len(rows)}
        outputs = dict(zip(batches, self._forward(list(batches.values())), strict=True))
        terms = []
        if "labelled" in outputs:
            features, logits = outputs["labelled"]
            self.bank.update(self.runtime.tensor(anchors), features)
            terms.append(self._cross_entropy(logits, self.runtime.tensor(pool.classes[anchors])))
        if self.source:
            loss = self._cross_entropy(
                outputs["source"][1], self.runtime.tensor(self.source.classes[source])
            )
            terms.append(recipe.beta_source * loss)
        if "unlabelled" in outputs:
            terms += self._unlabelled_terms(unlabelled, *outputs["unlabelled"])
        self._optimiser.step(torch.stack(terms).sum())

    def _batches(self) -> Iterator[tuple[Rows, Rows, Rows]]:
        recipe, rng = self.recipe, self.rng
        # In a joint batch they also keep batch norm from fitting a few labelled images.
        used = recipe.learns_without_labels or recipe.joint_batches
        unlabelled = self._unlabelled if used else self._unlabelled[:0]
        source_count = len(self.source.rows) if self.source else 0
        return zip(
            endless_batches(np.arange(len(self.labelled.rows)), recipe.labelled_batch_size, rng),
            endless_batches(unlabelled, recipe.batch_size, rng),
            endless_batches(np.arange(source_count), recipe.labelled_batch_size, rng),
            strict=True,
        )

    def _forward(self, batches: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        if self.recipe.joint_batches and len(batches) > 1:
            sizes = [len(batch) for batch in batches]
            features, logits = self._forward([torch.cat(batches)])[0]
            return list(zip(features.split(sizes), logits.split(sizes), strict=True))
        with self.runtime.autocast():
            # One image has no batch statistics, so it is normalised with the running ones.
            return [self.network.train(len(batch) > 1)(batch) for batch in batches]

    def _cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets, label_smoothing=self.recipe.smoothing)

    def _unlabelled_terms(self, rows: Rows, features: Tensor, logits: Tensor) -> list[Tensor]:
        recipe, terms = self.recipe, []
        entropy = losses.diverse_entropy if recipe.entropy == "diverse" else losses.entropy
        if self._beliefs:
            targets, prior = self._beliefs
            terms.append(
                recipe.beta_pseudo * self._cross_entropy(logits, targets[self.runtime.tensor(rows)])
            )
            if recipe.entropy == "diverse":
                entropy = partial(losses.prior_entropy, prior=prior)
        terms.append(recipe.beta_ent * entropy(logits))
        if recipe.beta_vpa and len(self.labelled.rows):
            terms.append(recipe.beta_vpa * losses.persistence(features, self.bank.features))
        return terms

    def _refresh_bank(self) -> None:
        examples = self.labelled
        with self.runtime.autocast():
            batches = run_batches(self.network.eval(), examples.inputs, examples.rows)
            features = [output[0] for _, output in batches]
        if features:
            anchors = self.runtime.tensor(np.arange(len(examples.rows)))
            self.bank.update(anchors, torch.cat(features))

    def _outputs(self) -> tuple[Floats, Floats]:
        inputs = self.labelled.inputs
        return infer(self.network, inputs, np.arange(len(inputs)), self.runtime)

    def _believe(self, beliefs: Beliefs) -> None:
        self._beliefs = tuple(map(self.runtime.tensor, beliefs))

    def _mixup_pass(self, anchors: Rows) -> None:
        examples, rng, alpha = self.labelled, self.rng, self.recipe.mixup_alpha
        partners = rng.permutation(anchors)
        for at in shuffled_batches(np.arange(len(anchors)), self.recipe.batch_size, rng):
            draws = rng.beta(alpha, alpha, len(at))
            shares = self.runtime.tensor(np.maximum(draws, 1 - draws).astype(np.float32))
            pair = (anchors[at], partners[at])
            own, other = (examples.inputs.batch(examples.rows[side], rng) for side in pair)
            _, logits = self._forward([losses.mix(own, other, shares)])[0]
            own, other = (
                functional.one_hot(self.runtime.tensor(examples.classes[side]), logits.shape[1])
                for side in pair
            )
            targets = losses.mix(own.float(), other.float(), shares)
            self._optimiser.step(functional.cross_entropy(logits, targets))
