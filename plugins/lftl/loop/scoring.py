"""Choosing the next images to label."""

import math
from dataclasses import replace
from functools import cache, partial
from numbers import Integral
from pathlib import Path

import numpy as np

from lftl.annotation.ledger import distinct, unlabelled_rows
from lftl.annotation.questions import AskedImage, Batch, Question, Ticket
from lftl.config.budget import Budget, label_count
from lftl.config.settings import Recipe
from lftl.errors import LftlError
from lftl.loop.holdout import NearDuplicates, seen_by_backbone
from lftl.loop.outputs import contrast_rows, outputs_on, pool_of
from lftl.loop.teacher_inputs import (
    feature_points,
    points_of,
    pseudo_labels,
    with_embeddings,
    with_opinions,
)
from lftl.sampling.candidates import Candidates, Neighbourhood
from lftl.sampling.cas import as_logits, check_same_shape
from lftl.sampling.registry import pick
from lftl.store.checkpoint import Checkpoint, PoolOutputs
from lftl.store.hdf5 import Stored, loaded, rows_of
from lftl.utils.arrays import NO_ROWS, Floats, LazyRows, Rows, find, logits_of


def score_pool(
    checkpoint: Checkpoint,
    outputs: PoolOutputs,
    previous: Floats | None,
    budget: Budget | None,
    audit: int,
    recipe: Recipe,
    device: str,
) -> Batch:
    """Pick `budget` images, and draw `audit` more. `previous` is as in `candidates_at`."""
    unlabelled = unlabelled_rows(checkpoint.labels, pool_of(outputs))
    rows = distinct(unlabelled, outputs.digests)
    audited = _audit_sample(checkpoint, outputs, rows, audit, recipe)
    rows = np.setdiff1d(rows, audited, assume_unique=True)
    count = batch_size(checkpoint, budget, len(outputs.ids), recipe)
    # Copies count towards a share, but are asked once.
    if budget is None or ("%" in str(budget) and count <= len(unlabelled)):
        count = min(count, len(rows))
    if audit and recipe.has_teacher:  # once, for the near-duplicates and for the strategy
        outputs = with_embeddings(checkpoint, outputs, recipe, device)
    rows = worth_asking(rows, count, checkpoint, outputs, audited, recipe, device)
    picks = pick(candidates_at(rows, checkpoint, outputs, previous, recipe, device), count)
    chosen = np.concatenate([rows[picks.rows], audited])
    tickets = (Ticket(int(outputs.digests[row]), at >= count) for at, row in enumerate(chosen))
    questions = [
        Question(outputs.ids[row], pool_of(outputs).source(row), ticket, outputs.white)
        for row, ticket in zip(chosen, tickets, strict=True)
    ]
    return Batch(
        images=[AskedImage.of(question.image, question.ticket) for question in questions],
        scores=picks.scores.tolist() + [math.nan] * audit,
        predicted=[checkpoint.model.classes[c] for c in rows_of(outputs.logits, chosen).argmax(1)],
        questions=questions,
    )


def batch_size(checkpoint: Checkpoint, budget: Budget | None, images: int, recipe: Recipe) -> int:
    """How many picks `budget` stands for in a pool of so many `images`. Default: as last time."""
    if budget is not None:
        return label_count(budget, images)
    asked = [entry.asked for entry in checkpoint.history if entry.asked]
    if asked:
        return asked[-1]
    return max(1, round(label_count(recipe.total_budget, images) / recipe.rounds))


def _audit_sample(
    checkpoint: Checkpoint, outputs: PoolOutputs, rows: Rows, size: int, recipe: Recipe
) -> Rows:
    """Drawn before the picks, so that the strategy cannot take the hard images out of it."""
    if not isinstance(size, Integral) or not 0 <= size < max(1, len(rows)):
        raise LftlError(f"The audit is {size!r} images, but must be from 0 to {len(rows) - 1}.")
    if not size:
        return NO_ROWS
    rng = np.random.default_rng([recipe.seed, checkpoint.round, 1])
    seen = seen_by_backbone(checkpoint, outputs)[rows]
    fresh = rng.choice(rows[~seen], min(size, int((~seen).sum())), replace=False)
    return np.concatenate([fresh, rng.choice(rows[seen], size - len(fresh), replace=False)])


def worth_asking(
    rows: Rows,
    count: int,
    checkpoint: Checkpoint,
    outputs: PoolOutputs,
    drawn: Rows,
    recipe: Recipe,
    device: str,
) -> Rows:
    """The `rows` outside an old or just `drawn` audit, and likely of a class, if `count` remain."""
    held = np.zeros(len(outputs.ids), bool)
    if outputs.held_out is not None:
        held |= loaded(outputs.held_out)
    if len(drawn):
        answered = np.isin(outputs.digests, checkpoint.labels.digests)
        held |= NearDuplicates(checkpoint, outputs, drawn, recipe, device).held_out(answered)
    if len(free := rows[~held[rows]]) >= count:
        rows = free
    if outputs.other is not None:
        other = rows_of(outputs.other, rows)
        rows = rows[other <= max(0.5, np.sort(other)[:count].max(initial=0))]
    return rows


def candidates_at(
    rows: Rows,
    checkpoint: Checkpoint,
    outputs: PoolOutputs,
    previous: Floats | None,
    recipe: Recipe,
    device: str,
) -> Candidates:
    """`previous` is for the whole pool, and defaults to the parent's logits."""
    earlier = outputs.parent_logits if previous is None else previous
    # Images without a class count as covered too, so that similar ones are not asked for.
    # Audit images do not: picks that avoided their surroundings would make them look harder.
    labels = checkpoint.labels
    covering = labels.digests[~labels.audit | labels.trained]
    labelled = np.flatnonzero(np.isin(outputs.digests, covering))
    classifier = cache(lambda: loaded(checkpoint.model.classifier))

    def lazily(table: Floats | Stored[Floats]) -> LazyRows:
        return LazyRows(partial(_finite_rows, table), rows)

    def neighbourhood() -> Neighbourhood:
        seen, has_embeddings = outputs, recipe.has_teacher or recipe.guide != "none"
        if outputs.consensus is None and recipe.has_teacher:  # no round has met this pool yet
            seen = with_opinions(checkpoint, outputs, recipe, device)
            teacher = pseudo_labels(checkpoint, seen, checkpoint.labels, recipe)
            seen = replace(seen, consensus=teacher.probabilities)
        elif has_embeddings:
            seen = with_embeddings(checkpoint, outputs, recipe, device)
        points = (points_of if has_embeddings else feature_points)(seen, recipe)
        consensus = None if seen.consensus is None else lazily(seen.consensus)
        return Neighbourhood(LazyRows(points, rows), points(labelled), consensus)

    return Candidates(
        logits=lazily(outputs.logits),
        previous=None if earlier is None else lazily(earlier),
        features=lambda: rows_of(outputs.features, rows),
        labelled_features=lambda: rows_of(outputs.features, labelled),
        classify=lambda points: logits_of(classifier(), points),
        recipe=recipe,
        stored_neighbourhood=neighbourhood,
    )


def previous_logits(
    prev: Checkpoint, cur: Checkpoint, outputs: PoolOutputs, recipe: Recipe, device: str
) -> Floats | None:
    """`prev`'s logits for the rows of `outputs`, or None if they are the parent's, which it has."""
    if list(prev.model.classes) != list(cur.model.classes):
        raise LftlError("--prev and --cur have different classes. Give two rounds of one model.")
    # A round may leave the weights as they were, so equal IDs alone do not mean the same round.
    if (prev.model.id, prev.round) == (cur.model.id, cur.round):
        raise LftlError("--prev and --cur are the same model. Give an earlier round as --prev.")
    if any(entry.parent == cur.model.id for entry in prev.history[cur.round :]):
        raise LftlError("--prev was adapted from --cur. Swap them.")
    if cur.history and cur.history[-1].parent == prev.model.id:
        return None
    earlier = prev.pool or outputs_on(prev, pool_of(outputs), recipe, device)
    at = find(outputs.digests, earlier.digests)
    if (at < 0).all():
        raise LftlError(
            f"--prev was adapted on another pool, {pool_of(earlier).location}. "
            "Give an earlier round on this pool, or leave --prev out."
        )
    return contrast_rows(loaded(outputs.logits), loaded(earlier.logits), at)


def score_logits(cur: Path, prev: Path | None, budget: Budget | None, recipe: Recipe) -> Batch:
    """Score `.npy` logits. Rows and classes go by number, and logits stand in for features."""
    logits, previous = _read_logits(cur), _read_logits(prev) if prev else None
    check_same_shape(logits, previous)
    if budget is None:
        raise LftlError("Logits carry no batch size. Say how many rows to pick with --budget.")
    candidates = Candidates(
        logits=logits,
        previous=previous,
        features=lambda: logits.astype(np.float32),
        labelled_features=lambda: logits[:0].astype(np.float32),
        classify=lambda points: points,
        recipe=recipe,
    )
    picks = pick(candidates, label_count(budget, len(logits)))
    return Batch(
        images=[str(row) for row in picks.rows],
        scores=picks.scores.tolist(),
        predicted=[str(index) for index in logits[picks.rows].argmax(axis=1)],
    )


def _finite_rows(table: Floats | Stored[Floats], rows: Rows) -> Floats:
    if not np.isfinite(values := rows_of(table, rows)).all():
        raise LftlError(
            "The stored outputs hold NaN or infinity. Go on from an earlier checkpoint."
        )
    return values


def _read_logits(path: Path) -> Floats:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise LftlError(f"{path} cannot be read as a NumPy array of numbers: {error}") from None
    return as_logits(array, f"logits in {path}")
