"""Bounds on what a file may hold, and on the message about a bad one."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from lftl.errors import LftlError, raise_all

MAX_TEXT_BYTES = 1_000_000_000
MAX_EXPORT_BYTES = 500_000_000  # JSON, XML and zipped text, which take more memory to read
MAX_ROWS = 10_000_000  # also images in a pool, and values in JSON or XML
MAX_CLASSES = 100_000
MAX_PIXELS = 170_000_000
MAX_IMAGE_BYTES = 1_000_000_000
MAX_SIDE = 2048  # of a model's input
MAX_NAME_LETTERS = 4096  # Linux's longest path
_MOST_PROBLEMS = 100
_MOST_LETTERS = 300


def check_limit(holder: object, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise LftlError(
            f"{holder} is over the limit of {limit:,} {unit}. "
            "Check that it is the right one, or give a part of it."
        )


@contextmanager
def memory_capped(room: int) -> Iterator[None]:
    """On Linux, allocating more than `room` further bytes in the block fails."""
    if sys.platform != "linux":
        yield
        return
    import resource

    before = resource.getrlimit(resource.RLIMIT_DATA)
    held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    caps = [cap for cap in (held + room, before[0]) if cap != resource.RLIM_INFINITY]
    resource.setrlimit(resource.RLIMIT_DATA, (min(caps), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def raise_first(heading: str, problems: Iterable[str]) -> None:
    """Stops looking after a screenful, so a huge bad file fails quickly and briefly."""
    found = [shortened(problem) for problem in islice(problems, _MOST_PROBLEMS + 1)]
    if len(found) > _MOST_PROBLEMS:
        found[-1] = f"and more: these are the first {_MOST_PROBLEMS}"
    raise_all(heading, found)


def shortened(text: str) -> str:
    half = _MOST_LETTERS // 2
    return text if len(text) <= _MOST_LETTERS else f"{text[:half]}...{text[-half:]}"
