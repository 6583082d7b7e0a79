"""A labeller's answers, checked against the pool and the model's classes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lftl.data.pool import Pool
from lftl.data.tables import read_table
from lftl.data.text import Names
from lftl.errors import raise_all

LabelSource = str | Path | Mapping[str, str]
_COLUMNS = {"image": ("image", "file", "filename", "path"), "label": ("label", "class")}
_MOST_SUGGESTIONS = 200  # each one compares a name with the whole pool


@dataclass
class Answers:
    classes: dict[int, int] = field(default_factory=dict)  # pool row: class
    asked: set[int] = field(default_factory=set)  # pool rows, answered or left blank


def read_answers(sources: Iterable[LabelSource], pool: Pool, classes: Sequence[str]) -> Answers:
    """Read CSV files, or mappings from image ID to class name. The last source wins."""
    images, names = Names("image", pool.ids), Names("class", classes)
    merged = Answers()
    for source in sources:
        if isinstance(source, Mapping):
            title = "The labels"
            rows = [(f"{image!r}", image, str(label)) for image, label in source.items()]
        else:
            title = str(source)
            rows = [(f"line {n}", at[0], at[1]) for n, at in read_table(Path(source), _COLUMNS)]
        answers = _check(title, rows, images, names)
        merged.classes.update(answers.classes)
        merged.asked |= answers.asked
    return merged


def _check(
    title: str, rows: Iterable[tuple[str, str, str]], images: Names, classes: Names
) -> Answers:
    answers, problems = Answers(), list[str]()
    first_answer: dict[int, str] = {}
    for place, image, label in rows:
        row = images.find(image)
        if row is not None:
            answers.asked.add(row)
        if not label:
            continue
        index = classes.find(label)
        if row is None:
            brief = len(problems) >= _MOST_SUGGESTIONS
            problems.append(
                f"{place}: {f'unknown image {image!r}' if brief else images.complaint(image)}"
            )
        if index is None:
            problems.append(f"{place}: {classes.complaint(label)}")
        if row is not None and index is not None:
            first = first_answer.setdefault(row, f"{label!r} at {place}")
            if answers.classes.setdefault(row, index) != index:
                problems.append(f"{place}: {image!r} is {label!r} here, but {first}")
    raise_all(f"{title} cannot be used, and nothing was trained", problems)
    return answers
