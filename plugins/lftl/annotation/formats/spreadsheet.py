"""A batch as CSV, and answers from any CSV with images and labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from lftl.annotation.questions import TICKET_LENGTH, Batch, Reply, Ticket
from lftl.data.tables import find_header, read_rows, write_table
from lftl.errors import LftlError
from lftl.utils.text import read_text


def write(path: Path, batch: Batch) -> None:
    """With a byte order mark, without which spreadsheets misread accents."""
    with path.open("w", encoding="utf-8-sig", errors="surrogateescape") as file:
        print_batch(batch, file)


def print_batch(batch: Batch, out: TextIO) -> None:
    columns: dict[str, Sequence[str | float]] = {
        "image": batch.images,
        "score": batch.scores,
        "predicted": batch.predicted,
        "label": [""] * len(batch.images),
    }
    if batch.questions:
        columns["ticket"] = [str(question.ticket) for question in batch.questions]
    write_table(out, list(columns), zip(*columns.values(), strict=True))


def read(path: Path) -> Iterator[Reply]:
    text = read_text(path)
    if not (header := find_header(path, text)):
        raise LftlError(
            f"{path} has no header row with the columns image and label. Add the line: image,label"
        )
    for row in read_rows(path, text, header):
        # In a text editor, people type their answer at the end of the line.
        ticket, appended = Ticket.within(row.ticket[:TICKET_LENGTH]), row.ticket[TICKET_LENGTH:]
        label = row.label or (appended.strip() if ticket else "")
        yield Reply(f"line {row.line}", row.image, label, ticket or Ticket.within(row.ticket))
