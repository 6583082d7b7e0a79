"""A round in which the user's model, the student, learns the teacher's targets."""

import logging
import math
from dataclasses import replace

import numpy as np

from lftl import ranks
from lftl.data.pool import Pool
from lftl.store.checkpoint import Model
from lftl.store.hdf5 import loaded
from lftl.training.head import FittedHead, HeadData, fit_head, ridge_head
from lftl.training.round_data import FULL_INTENSITY, AdaptationState, Guidance, Intensity, RoundJob
from lftl.training.targets import Targets
from lftl.training.validation import Validation
from lftl.utils.arrays import Floats, logits_of

log = logging.getLogger(__name__)


class Student:
    """Fits the head, trains the backbone if the head falls short, and keeps only what helped.

    Only the backbone needs torch, which takes longer to import than the head takes to fit.
    """

    def __init__(self, parent: Model, job: RoundJob, guidance: Guidance) -> None:
        # The new checkpoint must not depend on the parent's file.
        parent = replace(
            parent, weights=loaded(parent.weights), classifier=loaded(parent.classifier)
        )
        self._parent = self._model = parent
        self._job, self._guidance, self._data, self._recipe = job, guidance, job.data, job.recipe
        self._is_guided = self._recipe.guide != "none"
        self._fits_head = self._recipe.head_epochs and not self._recipe.freeze_classifier
        judged, held_out = (self._data.pool.digests, guidance.targets), self._data.held_out
        self._head_check = Validation.of_head(*judged, self._recipe).without(held_out)
        self._backbone_check = Validation.of_backbone(
            *judged, self._data.rows, self._recipe
        ).without(held_out)

    def run(self, start: AdaptationState) -> tuple[Model, AdaptationState]:
        end = self._with_new_head(start)
        if intensity := self._intensity(end):
            end = self._with_new_backbone(end, intensity)
        if self._is_worse_than_parent(end):
            log.info("This round does worse than its parent on held-out images, so it is undone.")
            self._model = self._parent
            end = replace(
                start,
                held_out_logits=self._guidance.parent_logits,
                steps=end.steps,
                shortfall=end.shortfall,
                fell_back=True,
            )
        momentum = self._recipe.bank_momentum
        bank = momentum * end.features[self._data.rows] + (1 - momentum) * end.bank
        return self._model, replace(end, bank=bank)

    def _with_new_head(self, state: AdaptationState) -> AdaptationState:
        check, base = self._check(state), self._guidance.base_classifier
        if not self._fits_head:
            held_out = state.logits[check.rows]
        else:
            head = fit_head(self._head_data(state.features), base, check, self._recipe)
            log.debug("The head's ridge penalty is %g.", head.ridge)
            if math.isinf(head.ridge) and not state.deep:
                log.info("No new head does better on held-out images, so the first one stays.")
            elif math.isinf(head.ridge):
                head = self._or_the_parents(head, check)
            self._model = self._parent.with_classifier(head.classifier)
            state = replace(state, logits=logits_of(head.classifier, state.features))
            held_out = head.held_out_logits
        logits = state.logits.copy()
        logits[check.rows] = held_out
        return replace(state, held_out_logits=logits, shortfall=check.shortfall(held_out))

    def _or_the_parents(self, base: FittedHead, check: Validation) -> FittedHead:
        """One fold often cannot prove a gain twice, so a head that did stays while it leads."""
        if (parent := self._guidance.parent_logits) is None:
            return base
        kept = FittedHead(loaded(self._parent.classifier), parent[check.rows], base.ridge)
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
            found = self._outputs(self._parent, images)[0]
            parts.append((found, wanted, weight, np.zeros_like(weight)))
        return HeadData(*(map(np.concatenate, zip(*parts, strict=True)) if others else parts[0]))

    def _intensity(self, state: AdaptationState) -> Intensity | None:
        """How hard to train the backbone, if at all."""
        recipe = self._recipe
        if recipe.depth != "auto":
            return FULL_INTENSITY if recipe.depth == "backbone" else None
        has_weights = any(name.startswith("backbone.") for name in loaded(self._model.weights))
        if self._model.architecture.library == "onnx" or not has_weights:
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
        from lftl.training.adaptation import train_backbone
        from lftl.training.passes import backbone_embedding

        job, check, model = self._job, self._backbone_check, self._model
        if self._fits_head:  # a head that has learnt the pool by heart leaves nothing to learn
            data, base = self._head_data(state.features), self._guidance.base_classifier
            model = model.with_classifier(
                ridge_head(data, base, job.recipe.starting_ridge, job.recipe)
            )
        model, steps, bank, after = ranks.everywhere(
            train_backbone, model, state, job, check.rows, intensity
        )
        if after is not None and not self._backbone_has_helped(state, after):
            log.info("Training the backbone did not help on held-out images, so it is undone.")
            return replace(state, steps=steps, fell_back=True)
        self._model, pool = model, self._data.pool
        features, logits = self._outputs(model, pool)
        embedding = ranks.everywhere(backbone_embedding, model, pool, job.recipe, job.device)
        left = check.shortfall(logits[check.rows])
        return AdaptationState(features, logits, bank, logits, embedding, True, steps, left)

    def _outputs(self, model: Model, pool: Pool) -> tuple[Floats, Floats]:
        from lftl.training.passes import pool_pass

        return ranks.everywhere(pool_pass, model, pool, self._recipe, self._job.device)

    def _backbone_has_helped(self, state: AdaptationState, after: Floats) -> bool:
        """It may lose to neither the new head nor the source model, and one must beat that."""
        check = self._backbone_check
        assert state.held_out_logits is not None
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
