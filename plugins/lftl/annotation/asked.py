"""Which picture an image's ID stood for when it was asked about."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lftl.annotation.questions import Question, Ticket
from lftl.data.pool import Pool
from lftl.store.cache import RowCache
from lftl.store.checkpoint import Checkpoint, Labels, PoolOutputs
from lftl.utils.arrays import Digests, digest


def note_questions(checkpoint: Checkpoint, root: Path, questions: Sequence[Question]) -> None:
    """Plain CSV has no room for tickets, so they wait in the cache."""
    tickets = np.array([question.ticket for question in questions], np.uint64)
    _notes(checkpoint, root).add([(_keys([question.image for question in questions]), tickets)])


def known_images(checkpoint: Checkpoint, pool: Pool) -> dict[str, Ticket]:
    """A file may have been replaced since, so every record of it beats what it holds now."""
    images: dict[str, Ticket] = {}
    tables: list[Pool | PoolOutputs | Labels] = [pool]
    if checkpoint.pool and np.isin(checkpoint.pool.digests, pool.digests).any():  # not a new pool
        tables += [checkpoint.pool, checkpoint.labels]
    for table in tables:
        tickets = (Ticket(content, False) for content in table.digests.tolist())
        images.update(zip(table.ids, tickets, strict=True))
    ids, notes = list(images), _notes(checkpoint, pool.root)
    keys = _keys(ids)
    if len(noted := np.flatnonzero(notes.holds(keys))):
        unnoted = np.array([images[ids[row]] for row in noted], np.uint64)
        for row, (content, audit) in zip(
            noted, notes.take(keys[noted], unnoted.__getitem__).tolist(), strict=True
        ):
            images[ids[row]] = Ticket(content, bool(audit))
    return images


def _notes(checkpoint: Checkpoint, root: Path) -> RowCache:
    return RowCache("asked", checkpoint.model.id, checkpoint.round, str(root))


def _keys(ids: Sequence[str]) -> Digests:
    return np.array([digest(os.fsencode(name)) for name in ids], np.uint64)
