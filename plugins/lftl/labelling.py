"""Keeping each label on its picture while the pool changes."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from lftl.arrays import Digests, Rows, find
from lftl.data.pool import Pool
from lftl.errors import some_of
from lftl.store.checkpoint import Labels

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
    unlabelled = np.ones(len(pool), bool)
    rows = locate(labels.ids, labels.digests, pool)
    unlabelled[rows[rows >= 0]] = False
    return np.flatnonzero(unlabelled)


def training_labels(labels: Labels, pool: Pool) -> tuple[Rows, Rows]:
    """The pool rows that may be trained on with a label, ascending, and their classes."""
    rows, first = np.unique(locate(labels.ids, labels.digests, pool), return_index=True)
    return rows[rows >= 0], labels.classes[first[rows >= 0]]


def with_answers(
    labels: Labels, answers: Mapping[int, int], pool: Pool, classes: Sequence[str], round: int
) -> Labels:
    """Add answers (pool row: class). An answer for a labelled image corrects its label."""
    rows = locate(labels.ids, labels.digests, pool).tolist()
    if absent := [name for name, row in zip(labels.ids, rows, strict=True) if row < 0]:
        log.warning(
            "%d labelled images have changed or left the pool (%s). Their labels are kept, "
            "and count again if the pictures come back.",
            len(absent),
            some_of(absent, 3),
        )
    ids = [pool.ids[row] if row >= 0 else name for name, row in zip(labels.ids, rows, strict=True)]
    known = labels.classes.copy()
    for index, row in enumerate(rows):
        if row in answers and answers[row] != known[index]:
            before, after = classes[known[index]], classes[answers[row]]
            log.info("Corrected %s from %s to %s.", ids[index], before, after)
            known[index] = answers[row]
    new = sorted(answers.keys() - set(rows))
    return Labels(
        ids=ids + [pool.ids[row] for row in new],
        digests=np.concatenate([labels.digests, pool.digests[new]]),
        classes=np.concatenate([known, np.array([answers[row] for row in new], np.intp)]),
        rounds=np.concatenate([labels.rounds, np.full(len(new), round, np.intp)]),
    )
