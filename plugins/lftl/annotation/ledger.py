"""The ledger of labels, which keeps each one on its picture while the pool changes."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from lftl.annotation.answers import Answer
from lftl.data.pool import Pool
from lftl.errors import some_of
from lftl.store.checkpoint import SKIPPED, AnswerLog, Labels, label_name
from lftl.utils.arrays import Digests, Mask, Rows, find

log = logging.getLogger(__name__)


class _Entry(NamedTuple):
    """A row of `Labels`."""

    image: str
    digest: int
    label: int
    round: int
    audit: bool
    exposed: bool = False
    released: int = 0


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
    """The rows whose picture has no answer."""
    return np.flatnonzero(~np.isin(pool.digests, labels.digests))


def distinct(rows: Rows, digests: Digests) -> Rows:
    """Of ascending pool `rows`, the first for each picture. Copies are neighbours in a pool."""
    return rows[np.r_[True, np.diff(digests[rows]) != 0]] if len(rows) else rows


def training_labels(labels: Labels, pool: Pool) -> tuple[Rows, Rows]:
    """The pool rows that may be trained on with a label, ascending, and their classes."""
    rows, entries = placed(labels, labels.trained, pool)
    return rows, labels.classes[entries]


def placed(labels: Labels, wanted: Mask, pool: Pool) -> tuple[Rows, Rows]:
    """The ascending pool rows of those `wanted` entries that are in the pool, and the entries."""
    rows, first = np.unique(locate(labels.ids, labels.digests, pool)[wanted], return_index=True)
    return rows[rows >= 0], np.flatnonzero(wanted)[first[rows >= 0]]


def with_answers(
    labels: Labels, answers: Sequence[Answer], pool: Pool, classes: Sequence[str], round: int
) -> Labels:
    """The ledger with one entry for each picture, after these answers in their order.

    A later answer corrects an earlier one, but a skip never does. A picture keeps its first role.
    """
    columns = (labels.classes, labels.rounds, labels.audit, labels.exposed, labels.released)
    entries = [*map(_Entry, labels.ids, labels.digests.tolist(), *(c.tolist() for c in columns))]
    entries += [_Entry(a.image, a.digest, a.label, round, a.audit) for a in answers]
    merged: dict[int, _Entry] = {}
    for entry in entries:
        kept = merged.setdefault(entry.digest, entry)
        if entry.label not in (kept.label, SKIPPED):
            was, now = (label_name(label, classes) for label in (kept.label, entry.label))
            log.info("Corrected %s from %s to %s.", entry.image, was, now)
            merged[entry.digest] = kept._replace(label=entry.label)
    digests, names = np.array(list(merged), np.uint64), [e.image for e in merged.values()]
    rows = locate(names, digests, pool).tolist()
    table = np.array([entry[2:] for entry in merged.values()], np.intp).reshape(-1, 5).T
    return Labels(
        ids=[pool.ids[row] if row >= 0 else name for name, row in zip(names, rows, strict=True)],
        digests=digests,
        classes=table[0],
        rounds=table[1],
        audit=table[2].astype(bool),
        exposed=table[3].astype(bool),
        released=table[4],
    )


def with_audit_released(labels: Labels, round: int) -> Labels:
    """The ledger in which the audit's labels are trained on from this round."""
    return replace(labels, released=np.where(labels.auditing, round, labels.released))


def logged(earlier: AnswerLog, answers: Sequence[Answer]) -> AnswerLog:
    """The log with those of the `answers` that it lacks."""
    entries = dict.fromkeys([*earlier.entries(), *((a.image, a.digest, a.label) for a in answers)])
    return AnswerLog(
        ids=[name for name, _, _ in entries],
        digests=np.array([digest for _, digest, _ in entries], np.uint64),
        classes=np.array([label for _, _, label in entries], np.intp),
    )


def warn_of_absent(labels: Labels, present: Digests) -> None:
    if names := [*compress(labels.ids, ~np.isin(labels.digests, present))]:
        log.warning(
            "%d answered images have changed or left the pool (%s). Their labels are kept, "
            "and count again if the pictures come back.",
            len(names),
            some_of(sorted(names), 3),
        )
