"""The shift suite: eight tasks, each with a model that a user might bring."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lftl.store.checkpoint import OTHER

TUNING = ("solar", "grocery", "digits", "sketch")
HELD_OUT = ("waste", "satellite", "plants", "pcb")
TASKS = TUNING + HELD_OUT

Examples = list[tuple[Path, str]]  # each file with its class


@dataclass(frozen=True)
class Task:
    name: str
    source: Examples
    old_domain: Examples
    pool: Examples
    unseen: Examples
    names: list[str] | None = None  # what lftl is told that the classes are called
    skewed_unseen: Examples | None = None
    keep: Examples | None = None  # old-domain images that lftl is given, without their labels

    @property
    def classes(self):
        return sorted({label for _, label in self.source})

    def name_of(self, label):
        """What lftl calls it. An image of another task is of no class."""
        return dict(zip(self.classes, self.names or self.classes, strict=True)).get(label, OTHER)

    @property
    def flip(self):
        return self.name != "digits"


def examples_in(folder):
    return [(file, file.parent.name) for file in sorted(folder.glob("*/*"))]


def shuffled(examples, seed=0):
    return [examples[i] for i in np.random.default_rng(seed).permutation(len(examples))]


def load_task(data, name):
    if name == "sketch":
        photos, sketches = (shuffled(examples_in(data / "pacs" / d)) for d in ("photo", "sketch"))
        return Task(name, photos[:800], photos[800:1000], sketches[:700], sketches[700:])
    parts = ("source", "source-test", "pool", "test")
    return Task(name, *(examples_in(data / "shifts" / name / part) for part in parts))
