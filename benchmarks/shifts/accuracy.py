"""Accuracy on unseen images, beside the peers, and what each part of the default adds."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.markdown import table
from benchmarks.shifts import peers
from benchmarks.shifts.suite import Case
from benchmarks.shifts.tasks import HELD_OUT, TUNING

DINOV2 = "vit_small_patch14_dinov2.lvd142m"


def coded(task):
    """The classes become c0, c1 and so on, in the order of the model's outputs."""
    return replace(task, names=[f"c{index}" for index in range(len(task.classes))])


def swapped(task):
    """Each class gets its neighbour's name."""
    return replace(task, names=np.roll(task.classes, 1).tolist())


def headline(suite):
    default = suite.runs(Case())
    rows = {"source model": (default, 0), "lftl, 10 labels": (default, 10)}
    tuned = suite.results("fine-tuning", partial(peers.fine_tuning, suite), seeds=1)
    probe = suite.results("linear probe", partial(peers.linear_probe, suite))
    rows |= {
        "lftl, 50 labels": (default, 50),
        "fine-tuning, 50 labels": (tuned, 50),
        "guide and logistic regression, 10 labels": (probe, 10),
        "guide and logistic regression, 50 labels": (probe, 50),
    }
    _accuracy_table(suite, "Unseen images", rows)
    old = {name: row for name, row in rows.items() if row[0] is not probe}
    _accuracy_table(suite, "The old domain", old, "old_domain")
    costs = [
        [name, *(f"{_total(default[task], key):.0f}" for task in suite.tasks)]
        for name, key in (("backbone steps", "steps"), ("seconds", "seconds"))
    ]
    table("The five rounds", ["", *suite.tasks], costs)


def variants(suite):
    cases = {
        "lftl, names `c0`, `c1`, ...": Case("codes", task=coded),
        "lftl, `--guide none`": Case(settings={"guide": "none"}),
    }
    rows = {name: (suite.runs(case, seeds=1), 50) for name, case in cases.items()}
    _accuracy_table(suite, "Unseen images, 50 labels", rows)


def paper(suite):
    runs = suite.runs(Case(settings={"recipe": "short"}), seeds=1)
    for title, key in (("Unseen images", "unseen"), ("The old domain", "old_domain")):
        _accuracy_table(suite, title, {"`--recipe short`, 50 labels": (runs, 50)}, key)


def guides(suite):
    """The teacher's own accuracy on the pool, so that no backbone need be trained."""
    head = {"depth": "head"}
    cases = {
        "SigLIP 2 (default)": Case(settings=head),
        "SigLIP 2, names `c0`, `c1`, ...": Case("codes", task=coded, settings=head),
        "SigLIP 2, names swapped": Case("swapped", task=swapped, settings=head),
        "SigLIP 2 at 160 pixels": Case(settings=head | {"guide_size": 160}),
        "DINOv2-S": Case(settings=head | {"guide": DINOV2}),
        "none": Case(settings=head | {"guide": "none"}),
    }
    rows = []
    for name, case in cases.items():
        runs = suite.runs(replace(case, batches=(0, *case.batches)), TUNING, seeds=1).values()
        rounds = (1, 2, 6)
        rows.append([name, *(f"{np.mean([r[0][n]['teacher'] for r in runs]):.1f}" for n in rounds)])
    table("The teacher on the tuning tasks' pools", ["guide", "0 labels", "10", "50"], rows)


def vpa_terms(suite):
    """On the tuning tasks whose backbone is trained: the terms act only on those steps."""
    changes = {
        "default": {},
        "with L_vpa": {"beta_vpa": 1},
        "with L_ent": {"beta_ent": 0.3},
    }
    tasks, rows = [task for task in ("digits", "sketch") if task in suite.tasks], []
    for name, settings in changes.items():
        runs = suite.runs(Case("one round", batches=(10,), settings=settings), tasks, seeds=1)
        keys = ("unseen", "old_domain")
        rows.append([name, *(f"{_at(runs[t], 10, k).mean():.1f}" for t in tasks for k in keys)])
    header = ["", *(f"{task}, {part}" for task in tasks for part in ("unseen", "old domain"))]
    table("VPA's terms, with 10 labels", header, rows)


def _at(runs, labels, key="unseen"):
    """One figure for each seed."""
    return np.array([next(e[key] for e in run if e["labels"] == labels) for run in runs])


def _total(runs, key):
    return np.mean([sum(entry.get(key, 0) for entry in run) for run in runs])


def _accuracy_table(suite, title, rows, key="unseen"):
    groups = {"tuning †": TUNING, "held out": HELD_OUT, "all": TUNING + HELD_OUT}
    groups = {name: tasks for name, tasks in groups.items() if set(tasks) <= set(suite.tasks)}
    lines = []
    for name, (results, labels) in rows.items():
        figures = {task: _at(runs, labels, key) for task, runs in results.items()}
        means = [np.mean([figures[task] for task in tasks], axis=0) for tasks in groups.values()]
        cells = [f"{by_seed.mean():.1f}" for by_seed in (*figures.values(), *means)]
        if means and np.ptp(means[-1]):
            cells[-1] += f" ± {means[-1].std(ddof=1):.1f}"
        lines.append([name, *cells])
    marked = [task + " †" * (task in TUNING) for task in suite.tasks]
    table(title, ["", *marked, *groups], lines)
