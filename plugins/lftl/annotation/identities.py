"""Which picture a reply is about. It follows from the reply, the pool and the checkpoint."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

import numpy as np

from lftl.annotation.questions import Reply, Ticket
from lftl.data.names import ImageNames
from lftl.data.pool import Pool
from lftl.store.checkpoint import Checkpoint

_LONGEST_KEPT_NAME = 255  # a checkpoint pads every name to the longest


class UnclearImage(Exception):
    """Its message says why a reply's picture cannot be told."""


class KnownImages:
    """Digests by name.

    Args:
        present: of the pool as it is now, under `root`.
        recorded: of the same pool in the last round.
        answered: (name, digest, class) of each earlier answer.
    """

    def __init__(
        self,
        present: Mapping[str, int],
        root: Path = Path(),
        recorded: Mapping[str, int] | None = None,
        answered: Iterable[tuple[str, int, int]] = (),
    ) -> None:
        self.present, self.root, self.recorded = present, root, recorded or {}
        self._name_of = {digest: name for name, digest in present.items()}
        self._answered = dict.fromkeys(answered)
        self._by_answer: dict[tuple[str, int | None], int] = {
            (name, label): digest for name, digest, label in self._answered
        }
        self._past = {name: digest for name, digest, _ in self._answered} | dict(self.recorded)
        self._ids = list({**present, **self._past})
        self._names = ImageNames(self._ids, root)

    @classmethod
    def of(cls, checkpoint: Checkpoint, pool: Pool) -> Self:
        stored, recorded = checkpoint.pool, {}
        # A second folder is another pool, even if its files are named alike. A moved one is not.
        is_same_place = stored and (stored.root == pool.root or not stored.root.exists())
        if stored and is_same_place and np.isin(stored.digests, pool.digests).any():
            recorded = dict(zip(stored.ids, stored.digests.tolist(), strict=True))
        present = dict(zip(pool.ids, pool.digests.tolist(), strict=True))
        return cls(present, pool.root, recorded, checkpoint.answers.entries())

    def identify(self, reply: Reply, label: int | None) -> tuple[str, Ticket]:
        """The name that the reply goes by, and its picture's ticket. Raises `UnclearImage`."""
        is_copy = reply.ticket and reply.ticket == Ticket.within(reply.image)
        index = None if is_copy else self._names.find(reply.image)
        name = None if index is None else self._ids[index]
        if reply.ticket:
            return self._by_ticket(reply.image, name, reply.ticket, label), reply.ticket
        if name is None:
            raise UnclearImage(self._names.complaint(reply.image) if reply.label else "")
        return name, Ticket(self._by_name(name, label), audit=False)

    def _by_ticket(self, typed: str, name: str | None, ticket: Ticket, label: int | None) -> str:
        shown = self._name_of.get(ticket.digest)
        if name is None:
            # A picture that has left the pool since still had its answer, which is kept.
            storable = len(typed) <= _LONGEST_KEPT_NAME and typed.isprintable()
            return shown or (str(typed) if storable else str(ticket))
        names_another = self.present.get(name, ticket.digest) != ticket.digest
        was_its_name = self.recorded.get(name) == ticket.digest
        is_repeat = (name, ticket.digest, label) in self._answered
        if shown and names_another and not was_its_name and not is_repeat:
            raise UnclearImage(
                f"{name!r} has the ticket of {shown!r}. If the rows were sorted without their "
                "tickets, remove that column; if the files were renamed, give their new names"
            )
        return name

    def _by_name(self, name: str, label: int | None) -> int:
        now = self.present.get(name)
        if (name, label) in self._by_answer and (name, now, label) not in self._answered:
            return self._by_answer[name, label]  # again, about the picture that had this name
        if now is None:
            return self._past[name]
        if self.recorded.get(name, now) != now:
            raise UnclearImage(
                f"{name!r} is another picture than in the last round, and the answer has no ticket "
                "to say which was shown. If it was the new one, first adapt once without --labels"
            )
        return now
