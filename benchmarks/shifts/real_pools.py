"""Pools with junk, a class that the model lacks, no model at all, and domains to keep."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.markdown import table
from benchmarks.shifts import plain_torch
from benchmarks.shifts.suite import Case
from benchmarks.shifts.tasks import load_task, shuffled
from lftl import rounds
from lftl.classes import change_classes
from lftl.data.pool import open_pool
from lftl.porting import init_model
from lftl.store.checkpoint import OTHER

JUNK_TASKS = ("grocery", "sketch", "satellite")
JUNK_SOURCES = ("sketch", "satellite", "waste", "solar", "digits")  # none shows another's classes
WITHHELD = {"sketch": "horse", "satellite": "river"}
JUNK_SHARE, KEPT_IMAGES, NEW_CLASS_LABELS = 0.3, 100, 5


def with_junk(data, task):
    """Images of four other tasks, in equal parts."""
    sources = [load_task(data, name) for name in JUNK_SOURCES if name != task.name][:4]

    def mixed(part):
        own = getattr(task, part)
        each = round(len(own) * JUNK_SHARE / (1 - JUNK_SHARE) / len(sources))
        return own + [
            (file, OTHER) for s in sources for file, _ in shuffled(getattr(s, part))[:each]
        ]

    return replace(task, pool=mixed("pool"), unseen=mixed("unseen"))


def junk(suite):
    runs = suite.runs(Case("junk", task=partial(with_junk, suite.data)), JUNK_TASKS, seeds=1)
    clean, rows = suite.runs(Case(), JUNK_TASKS, seeds=1), []
    for task, ((first, *_, last),) in runs.items():
        shares = (f"{last[key]:.0%}" for key in ("other_rejected", "known_rejected"))
        accuracies = (f"{entry['unseen']:.1f}" for entry in (last, clean[task][0][-1]))
        aurocs = (f"{entry['auroc']:.3f}" for entry in (first, last))
        rows.append([task, *aurocs, *shares, *accuracies, 50 - last["labels"]])
    header = ["AUROC before", "after", "junk rejected", "others rejected", "accuracy", "clean pool"]
    table("30% junk, 50 answers", ["", *header, "answers spent on junk"], rows)


def new_class(suite):
    results = suite.results("new class", partial(_withheld, suite), WITHHELD, seeds=1)
    rows = [[t, WITHHELD[t], *(f"{x:.1f}" for x in figures)] for t, (figures,) in results.items()]
    table("A withheld class", ["", "class", "its recall", "the others before", "after"], rows)


def _withheld(suite, task, seed):
    """20 labels on a pool without the class. Then its images come, and five get a label."""
    name = WITHHELD[task.name]
    parts = {p: [e for e in getattr(task, p) if e[1] != name] for p in ("source", "pool", "unseen")}
    before = replace(task, name=f"{task.name}-{name}", old_domain=[], **parts)
    source = suite.imported(before, suite.source_weights(before, plain_torch.RESNET))
    *_, (checkpoint, entry) = suite.adapted(source, before, Case(batches=(10, 10)), seed)
    pool = open_pool(suite.listed(task, "pool"))
    examples = [file for file, label in shuffled(task.pool, seed) if label == name]
    labels = {str(file): name for file in examples[:NEW_CLASS_LABELS]}
    adapted = rounds.adapt(change_classes(checkpoint, add=name), labels, pool=pool)
    recall = rounds.evaluate(adapted, suite.listed(task, "unseen")).per_class[name]
    return 100 * recall, entry["unseen"], suite.accuracies(adapted, before)["unseen"]


def no_model(suite):
    def start(task):
        return init_model(task.classes, backbone="resnet18.tv_in1k")

    starts = {"`lftl init`": Case("init", start=start), "the source model": Case()}
    rows = []
    for name, case in starts.items():
        runs = suite.runs(case, seeds=1).values()
        rows += [[name, 10 * n, *(f"{run[n]['unseen']:.1f}" for (run,) in runs)] for n in (1, 5)]
    table("Unseen images, by the start", ["", "labels", *suite.tasks], rows)


def keep(suite):
    """The kept images are from the source model's training set, and the test images are not."""
    case = Case("keep", task=lambda task: replace(task, keep=shuffled(task.source)[:KEPT_IMAGES]))
    runs, rows = suite.runs(case, seeds=1).values(), []
    figures = {"old domain before": (0, "old_domain"), "after": (-1, "old_domain")}
    for name, (number, key) in (figures | {"unseen images": (-1, "unseen")}).items():
        values = [run[number][key] for (run,) in runs]
        rows.append([name, *(f"{value:.1f}" for value in (*values, np.mean(values)))])
    table("100 unlabelled images to keep, 50 labels", ["", *suite.tasks, "mean"], rows)
