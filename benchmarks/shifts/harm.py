"""Pools, labels and models that could make adapting worse than leaving the model alone."""

from dataclasses import replace
from functools import partial

from benchmarks.markdown import table
from benchmarks.shifts.plain_torch import OTHER_ARCHITECTURES
from benchmarks.shifts.suite import Case
from benchmarks.shifts.tasks import shuffled

FEW = (0, 3, 7)  # rounds that end with 0, 3 and 10 labels
ARCHITECTURE_TASKS = ("sketch", "pcb")  # the largest shift and the smallest


def small(size, task):
    return replace(task, pool=shuffled(task.pool)[:size])


def skewed(task):
    """A quarter of the classes fill nine tenths of the pool, and of a second test set."""
    common = shuffled(task.classes, 1)[: max(1, len(task.classes) // 4)]

    def thinned(examples):
        kept = [example for example in examples if example[1] in common]
        return kept + shuffled([e for e in examples if e[1] not in common])[: len(kept) // 9]

    return replace(task, pool=thinned(task.pool), skewed_unseen=thinned(task.unseen))


def collapsed(state):
    """Every image goes to the first class."""
    bias = state["fc.bias"].clone()
    bias[0] += 50
    return state | {"fc.bias": bias}


CASES = [
    Case("a pool of 1", batches=(0, 1), task=partial(small, 1)),
    Case("a pool of 5", batches=(0, 3), task=partial(small, 5)),
    Case("a pool of 40", batches=FEW, task=partial(small, 40)),
    Case("a pool of 40, 10 labels at once", batches=(10,), task=partial(small, 40)),
    Case("a pool of 100", batches=FEW, task=partial(small, 100)),
    Case("a skewed pool", batches=FEW, task=skewed),
    Case("the whole pool", batches=FEW),
    Case("one of 10 labels wrong", batches=(10,), wrong_every=10),
    Case("a model that gives one class", batches=FEW, weights=collapsed),
]


def no_harm(suite):
    rows = [
        [case.name, *(_least_gain(runs[0]) for runs in suite.runs(case, seeds=1).values())]
        for case in CASES
    ]
    table("The least gain over the source model in any round", ["", *suite.tasks], rows)


def architectures(suite):
    rows = []
    for name, architecture in OTHER_ARCHITECTURES.items():
        case = Case(name, architecture, batches=FEW)
        for task, (run,) in suite.runs(case, ARCHITECTURE_TASKS, seeds=1).items():
            figures = [entry["unseen"] for entry in run] + [run[n]["old_domain"] for n in (0, -1)]
            rows.append([name, task, *(f"{figure:.1f}" for figure in figures)])
    header = ["", "task", "source", "0 labels", "3", "10", "old domain before", "after"]
    table("Other architectures", header, rows)


def _least_gain(run):
    parts = run[0].keys() & {"unseen", "skewed_unseen"}
    return f"{min(entry[part] - run[0][part] for entry in run[1:] for part in parts):+.1f}"
