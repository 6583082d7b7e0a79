"""A question for a labeller and a reply to it, whatever the tool."""

import base64
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lftl.data.decode import read_rgb

SKIP = "(skip)"
PICTURE_SIDE = 1280
_TICKET = re.compile(r"(?<![0-9a-z])([qa])([0-9a-f]{16})(?![0-9a-z])")


class Ticket(NamedTuple):
    """Travels with a question, so that its answer finds the very picture that was shown."""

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
    """It holds no prediction: labellers tend to accept one, and tools export it as an answer."""

    image: str
    file: Path
    ticket: Ticket

    def copy_name(self, number: int) -> str:
        return f"{number:04}-{self.ticket}.jpg"


class Reply(NamedTuple):
    place: str  # where to look in the file, for messages
    image: str
    label: str  # empty if unanswered
    ticket: Ticket | None = None


def jpeg(file: Path, side: int = PICTURE_SIDE) -> bytes:
    """A copy that any tool shows as the model sees it, and that has no metadata."""
    picture, out = read_rgb(file, side), io.BytesIO()
    picture.thumbnail((side, side))
    picture.info.clear()
    picture.save(out, "JPEG", quality=90)
    return out.getvalue()


def data_address(content: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
