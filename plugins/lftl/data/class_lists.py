"""Files of class names."""

import json
import re
from pathlib import Path

from lftl.data.text import read_text
from lftl.errors import LftlError

MAX_CLASSES = 100_000
_NUMBERED = re.compile(r"(\d+)\s*[\s,;:]\s*(.+)")


def read_class_list(path: Path) -> list[str]:
    """A name on each line, with or without its index; or a JSON list or mapping."""
    text = read_text(path).strip()
    names = _from_json(path, text) if text.startswith(("[", "{")) else _from_lines(text)
    if not 2 <= len(names) <= MAX_CLASSES:
        raise LftlError(f"{path} must name from 2 to {MAX_CLASSES:,} classes, one on each line.")
    return names


def _from_lines(text: str) -> list[str]:
    lines = [name for line in text.split("\n") if (name := line.strip(' \t,;"'))]
    lines = [line for line in lines if not line.startswith("# ")]
    numbered = {int(m[1]): m[2].strip('"') for line in lines if (m := _NUMBERED.fullmatch(line))}
    if sorted(numbered) == list(range(len(lines))):
        return [numbered[index] for index in range(len(lines))]
    return lines


def _from_json(path: Path, text: str) -> list[str]:
    try:
        content = json.loads(text)
        if isinstance(content, list):
            return [str(name) for name in content]
        if all(isinstance(index, int) for index in content.values()):  # torchvision's class_to_idx
            content = {str(index): name for name, index in content.items()}
        return [str(content[str(index)]) for index in range(len(content))]
    except (ValueError, KeyError, RecursionError) as error:
        raise LftlError(
            f"{path} must be a JSON list of names, or pair names with indices from 0 ({error})."
        ) from None
