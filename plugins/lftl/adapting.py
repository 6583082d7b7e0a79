"""One round: a checkpoint and new answers in, the next checkpoint out."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lftl import ranks
from lftl.arrays import Floats, Rows
from lftl.asked import known_images
from lftl.data.answers import Answers, LabelSource, read_answers
from lftl.data.pool import Pool
from lftl.errors import LftlError
from lftl.labelling import locate, training_labels, with_answers
from lftl.likeness import embedding_on
from lftl.neighbours.consensus import SourceVotes
from lftl.outputs import outputs_on, predictions_by_round, without_unreadable
from lftl.sampling.cas import top_two_gap
from lftl.settings import Recipe
from lftl.store.checkpoint import Anchors, Checkpoint, Round
from lftl.store.hdf5 import loaded


def adapt_round(
    parent: Checkpoint,
    pool: Pool,
    sources: Sequence[LabelSource],
    recipe: Recipe,
    device: str,
    savepoints: Path,
    source_images: tuple[Pool, Rows] | None = None,
) -> Checkpoint:
    started, number = time.perf_counter(), parent.round + 1
    pool = without_unreadable(parent, pool, recipe, device)
    answers = read_answers(sources, known_images(parent, pool), parent.model.classes)
    labels = with_answers(parent.labels, answers.given, pool, parent.model.classes, number)
    rows, classes = training_labels(labels, pool)
    if not len(rows) and not recipe.learns_without_labels:
        raise LftlError("This recipe learns from labels alone, and there are none. Add --labels.")

    # After the quick checks, because it loads torch.
    from lftl.training.adaptation import Lesson, Standing, adapt_model

    before = outputs_on(parent, pool, recipe, device)
    past, propagates = predictions_by_round(before), recipe.pseudo_labels == "propagation"
    start = Standing(
        features=loaded(before.features),
        logits=loaded(before.logits),
        bank=_bank(parent, pool, rows),
        embedding=embedding_on(parent, before, recipe, device) if propagates else None,
        deep=any(entry.deep for entry in parent.history),
    )
    fresh = ~np.isin(rows, training_labels(parent.labels, pool)[0])
    margins = (
        top_two_gap(start.logits)
        if before.source_margins is None
        else loaded(before.source_margins)
    )
    lesson = Lesson(
        number, pool, rows, classes, fresh, SourceVotes(past[:, 0], margins), source_images
    )
    model, end = ranks.everywhere(
        adapt_model, parent.model, start, lesson, recipe, device, savepoints
    )
    entry = Round(
        round=number,
        parent=parent.model.id,
        asked=_batch_size(answers, parent),
        labels=len(rows),
        changed=int((end.logits.argmax(axis=1) != past[:, -1]).sum()),
        deep=end.deep,
        seconds=time.perf_counter() - started,
    )
    after = replace(
        before,
        features=end.features,
        logits=end.logits,
        parent_logits=start.logits,
        past_predictions=past,
        source_margins=margins,
        embedding=end.embedding.own if end.embedding else None,
        guide=end.embedding.guide if end.embedding else None,
        consensus=end.consensus,
    )
    return Checkpoint(
        model=model,
        recipe=recipe,
        pool=after,
        labels=labels,
        anchors=Anchors([pool.ids[row] for row in rows], pool.digests[rows], end.bank),
        history=[*parent.history, entry],
    )


def _batch_size(answers: Answers, parent: Checkpoint) -> int:
    """Files may repeat earlier rounds, and audit images come on top of a batch."""
    earlier = set(zip(parent.labels.ids, parent.labels.digests.tolist(), strict=True))
    return len({(image, t.digest) for image, t in answers.asked if not t.audit} - earlier)


def _bank(parent: Checkpoint, pool: Pool, rows: Rows) -> Floats:
    """The parent's anchor for each labelled row. New anchors start from zero."""
    bank = np.zeros((len(rows), loaded(parent.model.classifier).shape[1] - 1), np.float32)
    anchors = parent.anchors
    located = locate(anchors.ids, anchors.digests, pool)
    kept = np.isin(located, rows)
    if kept.any():
        bank[np.searchsorted(rows, located[kept])] = anchors.features[kept]
    return bank
