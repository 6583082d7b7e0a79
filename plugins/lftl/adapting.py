"""One round: a checkpoint and new answers in, the next checkpoint out."""

import time
from collections.abc import Iterable

import numpy as np

from lftl.arrays import Floats, Rows
from lftl.data.answers import LabelSource, read_answers
from lftl.data.pixels import Pixels
from lftl.data.pool import Pool
from lftl.errors import LftlError
from lftl.labelling import locate, unlabelled_rows, with_answers
from lftl.outputs import outputs_on
from lftl.settings import Recipe
from lftl.store.checkpoint import Anchors, Checkpoint, PoolOutputs, Round
from lftl.store.hdf5 import loaded


def adapt_round(
    parent: Checkpoint,
    pool: Pool,
    sources: Iterable[LabelSource],
    recipe: Recipe,
    device: str,
    source_images: tuple[Pixels, Rows] | None = None,
) -> Checkpoint:
    started, number = time.perf_counter(), parent.round + 1
    pixels = Pixels(pool, parent.model.preprocessing)
    pool = pixels.pool
    answers = read_answers(sources, pool, parent.model.classes)
    labels = with_answers(parent.labels, answers.classes, pool, parent.model.classes, number)
    located = locate(labels.ids, labels.digests, pool)
    rows, first = np.unique(located, return_index=True)
    rows, classes = rows[rows >= 0], labels.classes[first[rows >= 0]]
    if not len(rows) and not recipe.learns_without_labels:
        raise LftlError("This recipe learns from labels alone, and there are none. Add --labels.")

    from lftl.training.adaptation import Lesson, adapt_model  # after the quick checks: it is slow

    parent_logits = loaded(outputs_on(parent, pool, recipe, device).logits)
    lesson = Lesson(number, pixels, rows, classes, _bank(parent, pool, rows), source_images)
    adapted = adapt_model(parent.model, lesson, recipe, device)
    entry = Round(
        round=number,
        parent=parent.model.id,
        asked=int(np.isin(list(answers.asked), unlabelled_rows(parent.labels, pool)).sum()),
        labels=len(rows),
        changed=int((adapted.logits.argmax(axis=1) != parent_logits.argmax(axis=1)).sum()),
        seconds=time.perf_counter() - started,
    )
    tables = (adapted.features, adapted.logits, parent_logits)
    return Checkpoint(
        model=adapted.model,
        recipe=recipe,
        pool=PoolOutputs(pool.location, pool.root, pool.ids, pool.digests, *tables),
        labels=labels,
        anchors=Anchors([pool.ids[row] for row in rows], pool.digests[rows], adapted.bank),
        history=[*parent.history, entry],
    )


def _bank(parent: Checkpoint, pool: Pool, rows: Rows) -> Floats:
    """The parent's anchor for each labelled row. New anchors start from zero."""
    bank = np.zeros((len(rows), loaded(parent.model.classifier).shape[1] - 1), np.float32)
    anchors = parent.anchors
    located = locate(anchors.ids, anchors.digests, pool)
    kept = np.isin(located, rows)
    if kept.any():
        bank[np.searchsorted(rows, located[kept])] = anchors.features[kept]
    return bank
