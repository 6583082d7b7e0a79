"""Progress and messages on standard error, results on standard output."""

import io
import json
import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

import click

from lftl.utils import progress

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BETWEEN_LINES = 15


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def say(message: str) -> None:
    print(message, file=sys.stderr)  # looked up now, as rich redirects it above its bars


@contextmanager
def reporting() -> Iterator[None]:
    """Show the library's messages and progress."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    log, handler = logging.getLogger("lftl"), _Messages()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with progress.shown_by(_bar if sys.stderr.isatty() else _lines):
            yield
    finally:
        log.removeHandler(handler)


@cache
def _bars() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)


@contextmanager
def _bar(description: str, total: int) -> Iterator[progress.Advance]:
    bars = _bars()
    task = bars.add_task(description, total=total)
    bars.start()
    try:
        yield lambda count: bars.advance(task, count)
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()


@contextmanager
def _lines(description: str, total: int) -> Iterator[progress.Advance]:
    started = said = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, said
        done += count
        if (now := time.monotonic()) - said > _SECONDS_BETWEEN_LINES:
            said, left = now, (now - started) * (total / done - 1)
            say(f"{description}: {done / total:.0%}, {left:.0f} s left")

    yield advance


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column is set left and the others right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    fancy = sys.stdout.isatty()
    table = Table(box=box.SIMPLE_HEAD if fancy else None, pad_edge=False)
    for number, heading in enumerate(header):
        table.add_column(Text(heading), justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))  # Text, so that names are not markup
    Console(width=None if fancy else 1000).print(table)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
