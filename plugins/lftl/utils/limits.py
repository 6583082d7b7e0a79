"""Bounds on what a file may hold."""

from lftl.errors import LftlError

MAX_TEXT_BYTES = 1_000_000_000
MAX_EXPORT_BYTES = 500_000_000  # JSON, XML and zipped text, which take more memory to read
MAX_ROWS = 10_000_000  # also images in a pool, and values in JSON or XML
MAX_CLASSES = 100_000
MAX_PIXELS = 170_000_000
MAX_IMAGE_BYTES = 1_000_000_000
MAX_SIDE = 2048  # of a model's input
MAX_NAME_LETTERS = 4096  # Linux's longest path


def check_limit(holder: object, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise LftlError(
            f"{holder} is over the limit of {limit:,} {unit}. "
            "Check that it is the right one, or give a part of it."
        )
