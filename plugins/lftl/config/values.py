"""The kinds of value that a setting can take, and reading them from text."""

import math
from dataclasses import Field, field
from typing import Any

from lftl.config.budget import label_count
from lftl.errors import LftlError

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def between(default: float, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (low, high)})


def several(default: str, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"each": (low, high)})


def numbers_in(setting: str) -> list[float]:
    """The values of a setting that lists several."""
    return [float(part) for part in setting.split()]


def one_of(*choices: str) -> Any:
    return field(default=choices[0], metadata={"choices": choices})


def parse(setting: Field[Any], text: str) -> Any:
    """The value that `text` gives a setting. A ValueError says what it must be instead."""
    if setting.type is bool:
        return _TRUTH[_choice(text, tuple(_TRUTH))]
    if "choices" in setting.metadata:
        return _choice(text, setting.metadata["choices"])
    if "range" in setting.metadata:
        return _number(text, setting.type is int, *setting.metadata["range"])
    if "each" in setting.metadata:
        parts = text.replace(",", " ").split() or [""]
        return " ".join(f"{_number(part, False, *setting.metadata['each']):g}" for part in parts)
    if setting.name == "prompts" and not all("{}" in prompt for prompt in text.split("|")):
        raise ValueError("phrases with {} in place of the class, and | between them")
    if setting.name == "total_budget":
        try:
            label_count(text, 1)
        except ValueError:
            raise ValueError("a count such as 50 or a share such as 5%") from None
    return "none" if text.lower() in ("none", "null", "~") else text


def _choice(text: str, choices: tuple[str, ...]) -> str:
    if text.lower() not in choices:
        raise ValueError(f"one of {', '.join(choices)}")
    return text.lower()


def _number(text: str, whole: bool, low: float, high: float) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not (math.isfinite(number) and low <= number <= high) or (whole and number % 1):
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"a {'whole ' if whole else ''}number {bounds}")
    return int(number) if whole else number


def share_in(value: object, name: str) -> float:
    """From 0 to 1, for 0.9, "90%" or 90."""
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    share = number / 100 if text.endswith("%") or number > 1 else number
    if not 0 < share <= 1:
        raise LftlError(f"{name} is {value!r}, but must be a share such as 0.9 or 90%.")
    return share
