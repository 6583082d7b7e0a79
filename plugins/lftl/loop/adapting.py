"""One round: a checkpoint and new answers in, the next checkpoint out."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lftl import ranks
from lftl.annotation.answers import Answers, LabelSource, read_answers
from lftl.annotation.identities import KnownImages
from lftl.annotation.ledger import (
    locate,
    logged,
    training_labels,
    warn_of_absent,
    with_answers,
    with_audit_released,
)
from lftl.config.settings import Recipe
from lftl.data.pool import Pool
from lftl.errors import LftlError
from lftl.loop.calibration import audit_temperature
from lftl.loop.domains import EarlierDomain, KeepImages, domains_for
from lftl.loop.holdout import hold_out
from lftl.loop.outputs import outputs_on, pool_of, predictions_by_round, without_unreadable
from lftl.loop.sample import Scope, teaching_scope, with_whole_pool
from lftl.loop.teacher_inputs import no_class_probabilities, pseudo_labels, with_opinions
from lftl.store.checkpoint import SKIPPED, Anchors, Checkpoint, Labels, Model, PoolOutputs, Round
from lftl.store.hdf5 import loaded
from lftl.training.objectives.registry import check_objective
from lftl.training.round_data import AdaptationState, Guidance, KeptImages, RoundData, RoundJob
from lftl.training.targets import Targets
from lftl.utils.arrays import Floats, Mask, Rows


def adapt_round(
    parent: Checkpoint,
    pool: Pool,
    sources: Sequence[LabelSource],
    recipe: Recipe,
    device: str,
    savepoints: Path,
    source_images: tuple[Pool, Rows] | None = None,
    final: bool = False,
    keep: Sequence[KeepImages] = (),
) -> Checkpoint:
    """The child of `parent`, with the answers in `sources`. Training saves to `savepoints`."""
    started, number = time.perf_counter(), parent.round + 1
    check_objective(recipe)
    pool = without_unreadable(parent, pool, recipe, device)
    classes = parent.model.classes
    answers = read_answers(sources, KnownImages.of(parent, pool), classes, parent.aliases)
    labels = with_answers(parent.labels, answers.given, pool, classes, number)
    if final:
        labels = with_audit_released(labels, number)
    if not recipe.learns_without_labels and not len(training_labels(labels, pool)[0]):
        raise LftlError("This recipe learns from labels alone, and there are none. Add --labels.")

    domains = domains_for(parent.on_sample, pool, keep, recipe, device)
    earlier = [EarlierDomain(domain, pool, recipe) for domain in domains]
    warn_of_absent(labels, np.concatenate([pool.digests, *(d.answered_digests for d in domains)]))
    kept = [images for domain in earlier for images in domain.replayed()]

    scope = teaching_scope(parent, pool, labels, recipe)
    child = _learnt(scope, labels, kept, source_images, device, savepoints)
    if scope.pool is not pool:
        child = with_whole_pool(child, parent, pool, device)
    entry = replace(
        child.history[-1],
        asked=_batch_size(answers, parent),
        domains=tuple(domain.check(child.model, device) for domain in earlier),
        seconds=time.perf_counter() - started,
    )
    return replace(
        child,
        history=[*parent.history, entry],
        domains=domains,
        answers=logged(parent.answers, answers.given),
        packaging=replace(parent.packaging, extras=loaded(parent.packaging.extras)),
    )


def _learnt(
    scope: Scope,
    labels: Labels,
    kept: Sequence[KeptImages],
    source_images: tuple[Pool, Rows] | None,
    device: str,
    savepoints: Path,
) -> Checkpoint:
    """The child of the scope's checkpoint, with all that training on the scope's pool changes."""
    parent, pool, recipe = scope
    number, (rows, classes) = parent.round + 1, training_labels(labels, pool)
    before, teacher, guidance = outputs_on(parent, pool, recipe, device), None, None
    if recipe.has_teacher:
        before = with_opinions(parent, before, recipe, device)
        teacher = pseudo_labels(parent, before, labels, recipe)
        before = replace(before, consensus=teacher.probabilities, other=teacher.other)
        guidance = _guidance(parent, before, Targets.of(teacher.probabilities, teacher.other))
    else:
        other = no_class_probabilities(parent, before, labels, recipe, device)
        before = replace(before, other=other)

    held_out, labels = hold_out(parent, before, labels, recipe, device)
    if held_out.all():
        raise LftlError("Every image is in the audit, so none is left to train on. Add --final.")
    left_out = held_out | _without_class(before, labels, recipe)
    if left_out.all():
        raise LftlError("No image is left that may belong to a class. Label some that do.")

    start = AdaptationState(
        features=loaded(before.features),
        logits=loaded(before.logits),
        bank=_bank(parent, pool, rows),
        deep=parent.deep,
    )
    data = RoundData(
        number, pool, rows, classes, guidance, source_images, np.flatnonzero(left_out), kept
    )
    model, end = _trained(parent.model, start, RoundJob(data, recipe, device, savepoints))
    past = predictions_by_round(before)
    temperature = audit_temperature(end.logits, labels, pool, recipe)
    if labels.released.any() and not labels.auditing.any():
        temperature = parent.temperature
    reject_below = _threshold(guidance, end, temperature)
    # A model that has learnt to be unsure on an earlier pool still rehearses that.
    if not reject_below and kept and parent.reject_below:
        temperature, reject_below = parent.temperature, parent.reject_below
    entry = Round(
        round=number,
        parent=parent.model.id,
        asked=0,
        labels=len(rows),
        changed=int((end.logits.argmax(axis=1) != past[:, -1]).sum()),
        deep=end.deep,
        seconds=0,
        steps=end.steps,
        shortfall=end.shortfall,
        fell_back=end.fell_back,
        trust=teacher.trust if teacher else {},
        reject_below=reject_below,
        temperature=temperature,
    )
    after = PoolOutputs(
        **vars(pool_of(before)), features=end.features, logits=end.logits, other=before.other
    )
    if guidance:
        after = _with_teacher(before, end, guidance.targets)
    return replace(
        parent,
        model=model,
        recipe=recipe,
        pool=replace(after, parent_logits=start.logits, past_predictions=past, held_out=held_out),
        labels=labels,
        anchors=Anchors([pool.ids[row] for row in rows], pool.digests[rows], end.bank),
        history=[*parent.history, entry],
        sample=None,
        base_classifier=_next_base(guidance, model, end),
    )


def _trained(model: Model, start: AdaptationState, job: RoundJob) -> tuple[Model, AdaptationState]:
    """Imported here, because one loads SciPy and the other torch."""
    if job.data.guidance:
        from lftl.training.student import Student

        model, end = Student(model, job, job.data.guidance).run(start)
    else:
        from lftl.training.adaptation import adapt_model

        model, end = ranks.everywhere(adapt_model, model, start, job)
    if not np.isfinite(end.logits).all():
        raise LftlError("Training ended in NaN, so no checkpoint was written. Lower `lr`.")
    return model, end


def _without_class(outputs: PoolOutputs, labels: Labels, recipe: Recipe) -> Mask:
    """(N,) the skipped images and, if no teacher gives them targets, those of no class."""
    skipped = np.isin(outputs.digests, labels.digests[labels.classes == SKIPPED])
    if recipe.has_teacher or outputs.other is None:
        return skipped
    return skipped | (loaded(outputs.other) > 0.5)


def _guidance(parent: Checkpoint, outputs: PoolOutputs, targets: Targets) -> Guidance:
    """What the parent learnt on another pool is not the teacher's to undo, so that starts anew."""
    assert outputs.source_logits is not None
    source = loaded(outputs.source_logits)
    taught = source.argmax(axis=1) if outputs.taught is None else loaded(outputs.taught)
    if outputs.held_out_logits is None or parent.base_classifier is None:
        return Guidance(targets, loaded(parent.model.classifier), None, source, taught)
    base, held_out = loaded(parent.base_classifier), loaded(outputs.held_out_logits)
    return Guidance(targets, base, held_out, source, taught)


def _threshold(guidance: Guidance | None, end: AdaptationState, temperature: float) -> float | None:
    """For rejecting images of no class. From the whole pool, as one fold has too few near it."""
    if not guidance or not guidance.targets.other.any():
        return None
    logits = end.logits if end.held_out_logits is None else end.held_out_logits
    return guidance.targets.best_threshold(logits / temperature) or None


def _next_base(guidance: Guidance | None, model: Model, end: AdaptationState) -> Floats | None:
    """A trained backbone goes with the classifier that it was trained with."""
    if guidance is None:
        return None
    return guidance.base_classifier if end.embedding is None else loaded(model.classifier)


def _with_teacher(before: PoolOutputs, end: AdaptationState, targets: Targets) -> PoolOutputs:
    """The new model's outputs, with what the next round's teacher and picks need."""
    after = replace(
        before,
        features=end.features,
        logits=end.logits,
        held_out_logits=end.held_out_logits,
        embedding=before.embedding if end.embedding is None else end.embedding,
        taught=targets.decisions() if end.steps else before.taught,
    )
    # The child must not depend on its parent's file.
    return PoolOutputs(**{column: loaded(table) for column, table in vars(after).items()})


def _batch_size(answers: Answers, parent: Checkpoint) -> int:
    """Files may repeat earlier rounds, and audit images come on top of a batch."""
    return len({t.digest for t in answers.asked if not t.audit} - {*parent.labels.digests.tolist()})


def _bank(parent: Checkpoint, pool: Pool, rows: Rows) -> Floats:
    """The parent's anchor for each labelled row. New anchors start from zero."""
    bank = np.zeros((len(rows), loaded(parent.model.classifier).shape[1] - 1), np.float32)
    anchors = parent.anchors
    located = locate(anchors.ids, anchors.digests, pool)
    kept = np.isin(located, rows)
    if kept.any():
        bank[np.searchsorted(rows, located[kept])] = anchors.features[kept]
    return bank
