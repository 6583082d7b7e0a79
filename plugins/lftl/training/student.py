"""A round in which the user's model, the student, learns the teacher's targets."""

import logging
import math
from dataclasses import replace

import numpy as np
import torch

from lftl import ranks
from lftl.models.network import classifier_of, set_classifier
from lftl.models.records import load_weights
from lftl.training.head import FittedHead, HeadData, fit_head, ridge_head
from lftl.training.inference import infer
from lftl.training.round_data import AdaptationState, Guidance
from lftl.training.targets import Targets
from lftl.training.trainer import FULL_INTENSITY, Intensity, Trainer
from lftl.training.validation import Validation
from lftl.utils.arrays import Floats, logits_of

log = logging.getLogger(__name__)


class Student:
    """Fits the head, trains the backbone if the head falls short, and keeps only what helped."""

    def __init__(self, trainer: Trainer, guidance: Guidance) -> None:
        self._trainer, self._guidance = trainer, guidance
        self._network, self._data, self._recipe = trainer.network, trainer.data, trainer.recipe
        self._is_guided = self._recipe.guide != "none"
        self._fits_head = self._recipe.head_epochs and not self._recipe.freeze_classifier
        judged, held_out = (self._data.pool.digests, guidance.targets), self._data.held_out
        self._head_check = Validation.of_head(*judged, self._recipe).without(held_out)
        self._backbone_check = Validation.of_backbone(
            *judged, self._data.rows, self._recipe
        ).without(held_out)

    def run(self, start: AdaptationState) -> AdaptationState:
        parent = self._weights()
        end = self._with_new_head(start)
        if intensity := self._intensity(end):
            end = self._with_new_backbone(end, intensity)
        if self._is_worse_than_parent(end):
            log.info("This round does worse than its parent on held-out images, so it is undone.")
            load_weights(self._network, parent)
            end = replace(
                start,
                held_out_logits=self._guidance.parent_logits,
                steps=end.steps,
                shortfall=end.shortfall,
                fell_back=True,
            )
        momentum = self._recipe.bank_momentum
        bank = momentum * end.features[self._data.rows] + (1 - momentum) * end.bank
        return replace(end, bank=bank)

    def _with_new_head(self, state: AdaptationState) -> AdaptationState:
        check, base = self._check(state), self._guidance.base_classifier
        if not self._fits_head:
            held_out = state.logits[check.rows]
        else:
            data = self._head_data(state.features)
            head = ranks.once(lambda: fit_head(data, base, check, self._recipe))
            log.debug("The head's ridge penalty is %g.", head.ridge)
            if math.isinf(head.ridge) and not state.deep:
                log.info("No new head does better on held-out images, so the first one stays.")
            elif math.isinf(head.ridge):
                head = self._or_the_parents(head, check)
            set_classifier(self._network.classifier, head.classifier)
            state = replace(state, logits=logits_of(head.classifier, state.features))
            held_out = head.held_out_logits
        logits = state.logits.copy()
        logits[check.rows] = held_out
        return replace(state, held_out_logits=logits, shortfall=check.shortfall(held_out))

    def _or_the_parents(self, base: FittedHead, check: Validation) -> FittedHead:
        """One fold often cannot prove a gain twice, so a head that did stays while it leads."""
        if (parent := self._guidance.parent_logits) is None:
            return base
        kept = FittedHead(classifier_of(self._network), parent[check.rows], base.ridge)
        return min(base, kept, key=lambda head: check.losses(head.held_out_logits).sum())

    def _head_data(self, features: Floats) -> HeadData:
        data, recipe, targets = self._data, self._recipe, self._guidance.targets
        weights = np.full(len(features), recipe.beta_pseudo, np.float32)
        weights[data.rows], weights[data.held_out] = recipe.head_label_weight, 0
        parts = [(features, targets.outputs, weights, 1 - targets.other)]
        others = [(*kept, recipe.beta_keep) for kept in data.kept]
        if data.source:
            one_hot = Targets.of_labels(data.source[1], targets.classes.shape[1]).outputs
            others.append((data.source[0], one_hot, recipe.beta_source))
        for images, wanted, beta in others:  # each weighs `beta` times as much as the pool
            weight = np.full(len(images), beta * len(features) / len(images), np.float32)
            found = self._trainer.pool_outputs(self._trainer.pooled(images))[0]
            parts.append((found, wanted, weight, np.zeros_like(weight)))
        return HeadData(*(map(np.concatenate, zip(*parts, strict=True)) if others else parts[0]))

    def _intensity(self, state: AdaptationState) -> Intensity | None:
        """How hard to train the backbone, if at all."""
        recipe = self._recipe
        if recipe.depth != "auto":
            return FULL_INTENSITY if recipe.depth == "backbone" else None
        if next(self._network.backbone.parameters(), None) is None:  # an ONNX graph
            return None
        # How far the teacher has moved from all that the backbone has been taught.
        drift = self._guidance.targets.shortfall(self._guidance.taught)
        if state.deep:
            gap, tolerated = drift, recipe.tolerated_drift
        elif self._is_guided:
            gap, tolerated = state.shortfall or 0.0, recipe.tolerated_shortfall
        else:  # any head can copy a teacher that has only its features
            gap, tolerated = drift, recipe.tolerated_shift
        if min(gap, drift) <= tolerated or len(self._backbone_check.rows) < 2:
            return None
        log.info("The head alone falls short of the teacher, so the backbone is trained.")
        share = min(1.0, gap / recipe.full_training_gap)
        # Each further training loses more of the old domain, so those are gentler.
        return Intensity(share, share) if state.deep else Intensity(1.0, math.sqrt(share))

    def _with_new_backbone(self, state: AdaptationState, intensity: Intensity) -> AdaptationState:
        trainer, check, undone = self._trainer, self._backbone_check, self._weights()
        trainer.prepare_batch_norm(state)
        if self._fits_head:  # a head that has learnt the pool by heart leaves nothing to learn
            job = (self._head_data(state.features), self._guidance.base_classifier)
            head = ranks.once(lambda: ridge_head(*job, self._recipe.starting_ridge, self._recipe))
            set_classifier(self._network.classifier, head)
        before, frozen, outputs = self._weights(), self._recipe.frozen, trainer.pool_outputs
        training = trainer.training(state.bank, frozen, outputs, check.rows, intensity)
        steps = training.run(trainer.rng, trainer.savepoint)
        self._keep_share_of_change(before)
        if not self._backbone_has_helped(state):
            log.info("Training the backbone did not help on held-out images, so it is undone.")
            load_weights(self._network, undone)
            return replace(state, steps=steps, fell_back=True)
        pooled = trainer.pooled()
        features, logits = trainer.pool_outputs(pooled)
        bank, embedding = (
            training.context.bank.features.cpu().numpy(),
            pooled.embedding(self._recipe),
        )
        left = check.shortfall(logits[check.rows])
        return AdaptationState(features, logits, bank, logits, embedding, True, steps, left)

    def _backbone_has_helped(self, state: AdaptationState) -> bool:
        """It may lose to neither the new head nor the source model, and one must beat that."""
        trainer, check = self._trainer, self._backbone_check
        if not len(check.rows):
            return True
        assert state.held_out_logits is not None
        after = infer(self._network, trainer.images, check.rows, trainer.runtime)[1]
        source = self._guidance.source_logits[check.rows]
        if self._is_guided and check.is_better(state.held_out_logits[check.rows], after):
            return False
        # One fold cannot prove a small gain, but the head is judged on them all. The fold must
        # still be able to show a loss: one image may weigh no more than the tolerated shortfall.
        is_sensitive = len(check.rows) * self._recipe.tolerated_shortfall >= 1
        proven = self._is_guided and is_sensitive and self._head_beats_source(state.held_out_logits)
        if proven or self._recipe.depth == "backbone":
            return not check.is_better(source, after)
        return check.is_better(after, source)

    def _head_beats_source(self, held_out_logits: Floats) -> bool:
        rows = self._head_check.rows
        return self._head_check.is_better(held_out_logits[rows], self._guidance.source_logits[rows])

    def _is_worse_than_parent(self, state: AdaptationState) -> bool:
        parent, check = self._guidance.parent_logits, self._check(state)
        if parent is None or state.held_out_logits is None:
            return False
        return check.is_better(parent[check.rows], state.held_out_logits[check.rows])

    def _check(self, state: AdaptationState) -> Validation:
        """A trained backbone has seen the other folds, so they would flatter it."""
        return self._backbone_check if state.deep else self._head_check

    def _weights(self) -> dict[str, torch.Tensor]:
        return {name: tensor.clone() for name, tensor in self._network.state_dict().items()}

    @torch.no_grad()
    def _keep_share_of_change(self, before: dict[str, torch.Tensor]) -> None:
        """Weights part of the way keep more of the old domain, and lose little of the new one."""
        for name, parameter in self._network.named_parameters():
            parameter.lerp_(before[name], 1 - self._recipe.kept_share)
