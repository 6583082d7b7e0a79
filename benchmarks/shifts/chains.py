"""Adapting to one domain after another, and what the earlier ones lose."""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageFilter

from benchmarks.keeping import kept
from benchmarks.markdown import table
from benchmarks.shifts.suite import Case
from benchmarks.shifts.tasks import Task, examples_in, load_task, shuffled

TWO_ROUNDS = Case(batches=(10, 10))


def chains(suite):
    rows = []
    for name, domains in {"office": _office, "pacs": _pacs}.items():
        steps = kept(suite.out, f"chain {name}", lambda d=domains: _follow(suite, *d(suite)))
        rows += [[name, at, *(f"{x:.1f}" for x in figures)] for at, figures in steps.items()]
    table("Unseen images of each domain", ["", "adapted to", "first", "second", "third"], rows)


def _follow(suite, tasks, names):
    """The first domain is the source, of which lftl gets 100 unlabelled images."""
    first = replace(tasks[0], keep=shuffled(tasks[0].source)[:100])
    checkpoint = suite.imported(first, suite.source_weights(first))

    def figures():
        own, later = (suite.accuracies(checkpoint, task) for task in tasks)
        return own["old_domain"], own["unseen"], later["unseen"]

    steps = {names[0]: figures()}
    for task, name in zip((first, tasks[1]), names[1:], strict=True):
        *_, (checkpoint, _) = suite.adapted(checkpoint, task, TWO_ROUNDS, 0)
        steps[name] = figures()
    return steps


def _office(suite):
    names = ("amazon", "webcam", "dslr")
    amazon, *others = (shuffled(examples_in(suite.data / "office31" / name)) for name in names)
    return [Task("office", amazon[:800], amazon[800:1100], e[200:], e[:200]) for e in others], names


def _pacs(suite):
    sketch = load_task(suite.data, "sketch")
    photos = shuffled(examples_in(suite.data / "pacs" / "photo"))[1000:]  # which no task uses
    spoilt = [(_corrupted(file, suite.out / "corrupted" / label), label) for file, label in photos]
    third = replace(sketch, pool=spoilt[200:], unseen=spoilt[:200])
    return [sketch, third], ("photo", "sketch", "corrupted photo")


def _corrupted(file, folder):
    """Blurred, dark and noisy."""
    folder.mkdir(parents=True, exist_ok=True)
    pixels = np.asarray(Image.open(file).convert("RGB").filter(ImageFilter.GaussianBlur(2)))
    noisy = np.random.default_rng(list(file.name.encode())).normal(0.5 * pixels, 20)
    Image.fromarray(np.uint8(noisy.clip(0, 255))).save(path := folder / f"{file.stem}.png")
    return path
