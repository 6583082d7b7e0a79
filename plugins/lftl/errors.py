"""The error for mistakes that a user can mend, and helpers for wording it."""

import difflib
import os
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

_MOST_PROBLEMS = 100
_MOST_LETTERS = 300


class LftlError(ValueError):
    """A mistake in the input. The message gives the cause and the remedy."""


def as_path(value: object, what: str) -> Path:
    """An argument from Python that must be a path."""
    if not isinstance(value, str | os.PathLike):
        raise LftlError(f"{what} must be a path, and not of the type {type(value).__name__}.")
    return Path(os.path.expanduser(value))  # noqa: PTH111 (Path's raises for `~name`)


def suggestion(name: str, known: Iterable[str]) -> str:
    """The nearest known name as a phrase to append to a message, or nothing."""
    folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.5)
    return f" (did you mean {folded[nearest[0]]!r}?)" if nearest else ""


def some_of(names: Sequence[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def raise_all(heading: str, problems: Sequence[str]) -> None:
    """Report every problem at once, so that one edit can mend them all."""
    if problems:
        raise LftlError("\n  ".join([f"{heading}:", *problems]))


def raise_first(heading: str, problems: Iterable[str]) -> None:
    """Report the first problems, without looking further, so a huge bad file fails quickly."""
    found = [shortened(problem) for problem in islice(problems, _MOST_PROBLEMS + 1)]
    if len(found) > _MOST_PROBLEMS:
        found[-1] = f"and more: these are the first {_MOST_PROBLEMS}"
    raise_all(heading, found)


def shortened(text: str) -> str:
    """The text, without its middle if it is too long for a message."""
    half = _MOST_LETTERS // 2
    return text if len(text) <= _MOST_LETTERS else f"{text[:half]}...{text[-half:]}"
