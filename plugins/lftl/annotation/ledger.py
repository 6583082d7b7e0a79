"""Keeping each label on its picture while the pool changes."""

import logging
from collections.abc import Sequence

import numpy as np

from lftl.annotation.answers import Answer
from lftl.data.pool import Pool
from lftl.errors import some_of
from lftl.store.checkpoint import SKIPPED, Labels
from lftl.utils.arrays import Digests, Mask, Rows, find

log = logging.getLogger(__name__)


def locate(ids: Sequence[str], digests: Digests, pool: Pool) -> Rows:
    """Each image's pool row, or -1. Content decides, and the ID chooses among identical copies."""
    rows = find(digests, pool.digests)
    for index, (name, row) in enumerate(zip(ids, rows.tolist(), strict=True)):
        # Copies are neighbours, because a pool is ordered by content.
        while 0 <= row < len(pool) and pool.digests[row] == digests[index]:
            if pool.ids[row] == name:
                rows[index] = row
                break
            row += 1
    return rows


def unlabelled_rows(labels: Labels, pool: Pool) -> Rows:
    """The rows that may be asked for. A copy of a skipped or audited image is not one."""
    held_back = labels.digests[~labels.trained]
    unlabelled = ~np.isin(pool.digests, held_back)
    rows = locate(labels.ids, labels.digests, pool)
    unlabelled[rows[rows >= 0]] = False
    return np.flatnonzero(unlabelled)


def training_labels(labels: Labels, pool: Pool) -> tuple[Rows, Rows]:
    """The pool rows that may be trained on with a label, ascending, and their classes."""
    return _placed(labels, labels.trained, pool)


def audit_labels(labels: Labels, pool: Pool) -> tuple[Rows, Rows]:
    """The same for the audit, without any image whose copy was trained on."""
    unseen = ~np.isin(labels.digests, labels.digests[labels.trained])
    return _placed(labels, labels.audit & (labels.classes != SKIPPED) & unseen, pool)


def _placed(labels: Labels, wanted: Mask, pool: Pool) -> tuple[Rows, Rows]:
    rows, first = np.unique(locate(labels.ids, labels.digests, pool)[wanted], return_index=True)
    return rows[rows >= 0], labels.classes[wanted][first[rows >= 0]]


def with_answers(
    labels: Labels, answers: Sequence[Answer], pool: Pool, classes: Sequence[str], round: int
) -> Labels:
    """Add answers in order. One for a labelled image corrects its label, and keeps its role."""
    ids = [*labels.ids, *(answer.image for answer in answers)]
    digests = np.concatenate([labels.digests, np.array([a.digest for a in answers], np.uint64)])
    rows = locate(ids, digests, pool).tolist()
    given = [
        *zip(labels.classes.tolist(), labels.rounds.tolist(), labels.audit.tolist(), strict=True)
    ]
    given += [(answer.label, round, answer.audit) for answer in answers]
    names = {SKIPPED: "skipped", **dict(enumerate(classes))}
    merged: dict[tuple[str, int], tuple[int, int, bool]] = {}
    for name, content, row, (label, *role) in zip(ids, digests.tolist(), rows, given, strict=True):
        image = (pool.ids[row] if row >= 0 else name, content)
        old, first_round, audit = merged.get(image) or (label, role[0], bool(role[1]))
        if old != label:
            log.info("Corrected %s from %s to %s.", image[0], names[old], names[label])
        merged[image] = (label, first_round, audit)
    if absent := sorted({name for name, row in zip(ids, rows, strict=True) if row < 0}):
        log.warning(
            "%d answered images have changed or left the pool (%s). Their labels are kept, "
            "and count again if the pictures come back.",
            len(absent),
            some_of(absent, 3),
        )
    columns = np.array(list(merged.values()), np.intp).reshape(-1, 3).T
    return Labels(
        ids=[name for name, _ in merged],
        digests=np.array([content for _, content in merged], np.uint64),
        classes=columns[0],
        rounds=columns[1],
        audit=columns[2].astype(bool),
    )
