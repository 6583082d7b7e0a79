"""A question for a labeller and a reply to it, whatever the tool."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lftl.utils.arrays import Array
from lftl.utils.white_levels import WhiteLevels

TICKET_LENGTH = 17
_TICKET = re.compile(r"(?<![0-9a-z])([qa])([0-9a-f]{16})(?![0-9a-z])")


class Ticket(NamedTuple):
    """A code that travels with a question, so that its answer finds the picture that was shown."""

    digest: int
    audit: bool

    def __str__(self) -> str:
        return f"{'a' if self.audit else 'q'}{self.digest:016x}"

    @staticmethod
    def within(text: str) -> "Ticket | None":
        match = _TICKET.search(text.lower())
        return Ticket(int(match[2], 16), match[1] == "a") if match else None


@dataclass(frozen=True)
class Question:
    """An image to label, without a prediction.

    Labellers tend to accept one, and tools export it as an answer.
    """

    image: str
    file: Path | Array  # or its pixels
    ticket: Ticket
    white: WhiteLevels | None = None

    def copy_name(self, number: int) -> str:
        return f"{number:04}-{self.ticket}.jpg"


class AskedImage(str):
    """An image's ID that carries its ticket, so that {image: class} in Python has one too."""

    ticket: Ticket

    @classmethod
    def of(cls, name: str, ticket: Ticket) -> "AskedImage":
        image = cls(name)
        image.ticket = ticket
        return image


@dataclass(frozen=True)
class Batch:
    """Images to label, first pick first. Audit images come last, and their score is NaN."""

    images: Sequence[str]
    scores: Sequence[float]
    predicted: Sequence[str]
    questions: Sequence[Question] = field(
        default=(), compare=False, repr=False
    )  # none for .npy logits


class Reply(NamedTuple):
    place: str  # where to look in the file, for messages
    image: str
    label: str  # empty if unanswered
    ticket: Ticket | None = None
