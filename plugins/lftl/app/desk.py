"""Which picture comes next, and the answers so far. Any thread may call this."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from threading import Condition

import numpy as np

from lftl.annotation.answers import Answer
from lftl.annotation.ledger import distinct, placed
from lftl.annotation.questions import Ticket
from lftl.app.work_folder import WorkFolder
from lftl.classes import change_classes
from lftl.config.settings import Recipe
from lftl.data.image_files import DECODE_ERRORS
from lftl.data.pool import Pool, file_digests
from lftl.data.thumbnails import jpeg
from lftl.errors import LftlError
from lftl.loop.holdout import seen_by_backbone
from lftl.store.checkpoint import NO_CLASS, SKIPPED, Checkpoint
from lftl.utils.arrays import Rows, find

_AUDIT_SHARE, _PICTURES_IN_MEMORY = 0.25, 64
log = logging.getLogger(__name__)


class Desk:
    """Pictures go by their digest. `changed` is the lock, and is notified of each answer.

    The audit comes first. Its pictures are random, so they need no model and are there at once.
    """

    def __init__(self, folder: WorkFolder, pool: Pool, recipe: Recipe, audit: int) -> None:
        checkpoint, self.changed = folder.latest(), Condition()
        self._folder, self.pool, self.classes = folder, pool, list(checkpoint.model.classes)
        self._given = {a.digest: a for a in folder.read_answers(checkpoint, pool)}
        self._settled = {a.digest: a for a in _in_ledger(checkpoint, pool)}  # a round has had them
        self._shown, self._picks = dict[int, Answer](), list[int]()
        self._random = pool.digests[_random_order(checkpoint, pool, recipe)].tolist()
        self._audit_size = min(audit, int(_AUDIT_SHARE * len(self._random)))
        self._checkpoint = checkpoint
        self.picture = lru_cache(_PICTURES_IN_MEMORY)(self._picture)

    @property
    def answers(self) -> dict[int, Answer]:
        with self.changed:
            return self._settled | self._given

    def news(self) -> list[Answer]:
        """The answers for pool images that no round has had."""
        with self.changed:
            new = [a for a in self._given.values() if self._settled.get(a.digest) != a]
        rows = find(np.array([a.digest for a in new], np.uint64), self.pool.digests)
        return [answer for answer, row in zip(new, rows, strict=True) if row >= 0]

    @contextmanager
    def handed_over(self, answers: Iterable[Answer]) -> Iterator[None]:
        """To a round. Unless that fails, they can then be corrected but not taken back."""
        with self.changed:
            before = self._settled
            self._settled = before | {answer.digest: answer for answer in answers}
        try:
            yield
        except Exception:
            self._settled = before
            raise

    def on_show(self) -> list[Answer]:
        """The pictures that wait for an answer in some tab, as skips."""
        with self.changed:
            return [shown for digest, shown in self._shown.items() if digest not in self._given]

    def offer(self, picks: Sequence[int]) -> None:
        self._picks = list(picks)

    def next(self, held: Collection[int]) -> Answer | None:
        """A picture for a tab that waits on those `held`. None if there is no other."""
        with self.changed:
            answers = self.answers
            taken = self._shown | answers
            is_audit = sum(entry.audit for entry in taken.values()) < self._audit_size
            for digest in chain(() if is_audit else self._picks, self._random):
                if digest not in taken and self.picture(digest):
                    name = self.pool.ids[self._row(digest)]
                    return self._shown.setdefault(digest, Answer(name, digest, is_audit, SKIPPED))
            # At the end of the pool, those that went to a tab which may have been closed.
            return next((a for a in self.on_show() if a.digest not in held), None)

    def answer(self, ticket: Ticket, label: int | None) -> int | None:
        """Store a label, or take it back with None. Gives the label that is then on disk."""
        with self.changed:
            digest, answers = ticket.digest, self.answers
            if not (entry := answers.get(digest) or self._shown.get(digest)):
                raise LftlError("This picture was not asked for.")
            if label is not None and not NO_CLASS <= label < len(self.classes):
                raise LftlError("There is no such class.")
            if label is None or label == SKIPPED:  # neither may undo a round, or another's label
                kept = self._settled.get(digest) if label is None else answers.get(digest)
                label = kept.label if kept else label
            given = {d: answer for d, answer in self._given.items() if d != digest}
            if label is not None:
                given[digest] = entry._replace(label=label)
            self._folder.write_answers(list(given.values()), self.classes)
            self._given, self._shown[digest] = given, entry._replace(label=SKIPPED)
            self.changed.notify_all()
            return label

    def add_class(self, name: str) -> None:
        with self.changed:
            self._checkpoint = change_classes(self._checkpoint, add=name)
            name = self._checkpoint.model.classes[-1]
            self._folder.record_classes([*self._folder.added_classes, name])
            self.classes = [*self.classes, name]

    def _row(self, digest: int) -> int:
        return int(find(np.array([digest], np.uint64), self.pool.digests)[0])

    def _picture(self, digest: int) -> bytes | None:
        """As a JPEG, if it is in the pool, unchanged and readable."""
        if (row := self._row(digest)) < 0:
            return None
        try:
            if file_digests([file := self.pool.root / self.pool.ids[row]])[0] == digest:
                return jpeg(file, self.pool.white)
        except DECODE_ERRORS as error:
            log.debug("%s is not shown: %s", self.pool.ids[row], error)
        return None


def _in_ledger(checkpoint: Checkpoint, pool: Pool) -> Iterator[Answer]:
    labels = checkpoint.labels
    rows, entries = placed(labels, np.ones(len(labels.ids), bool), pool)
    for entry, row in sorted(zip(entries.tolist(), rows.tolist(), strict=True)):
        is_audit, label = bool(labels.audit[entry]), int(labels.classes[entry])
        yield Answer(pool.ids[row], int(pool.digests[row]), is_audit, label)


def _random_order(checkpoint: Checkpoint, pool: Pool, recipe: Recipe) -> Rows:
    """One row for each picture, and last those that the backbone has been trained on."""
    rows = np.random.default_rng(recipe.seed).permutation(
        distinct(np.arange(len(pool)), pool.digests)
    )
    if not (stored := checkpoint.pool):
        return rows
    seen = np.isin(pool.digests[rows], stored.digests[seen_by_backbone(checkpoint, stored)])
    return rows[np.argsort(seen, kind="stable")]
