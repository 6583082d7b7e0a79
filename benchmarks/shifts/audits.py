"""Whether the audit's interval holds the accuracy on unseen images."""

from functools import partial

import numpy as np

from benchmarks.markdown import table
from lftl import rounds
from lftl.data.pool import open_pool

DRAWS, LABELS, AUDIT = 12, 20, 30


def coverage(suite):
    """Only the head is fitted, so that a hundred runs take minutes."""
    results = suite.results("audit", partial(_draws, suite), seeds=1)
    tables = [np.array(runs[0]) for runs in results.values()]
    columns = [_summary(draws) for draws in (*tables, np.vstack(tables))]
    names = ("covered", "audit minus unseen", "half the width", "audit images exposed")
    rows = [[name, *cells] for name, *cells in zip(names, *columns, strict=True)]
    table("The audit's 95% interval", ["", *suite.tasks, "all"], rows)


def _summary(draws):
    estimate, low, high, unseen, exposed = 100 * draws.T
    covered = 100 * np.mean((low <= unseen) & (unseen <= high))
    bias, reach = np.mean(estimate - unseen), np.mean(high - low) / 2
    return f"{covered:.0f}%", f"{bias:+.1f}", f"{reach:.0f}", f"{exposed.mean():.0f}%"


def _draws(suite, task, _):
    source, truth = suite.imported(task, suite.source_weights(task)), dict(task.pool)
    pool, unseen, draws = open_pool(suite.listed(task, "pool")), suite.listed(task, "unseen"), []
    for seed in range(DRAWS):
        options = {"pool": pool, "seed": seed, "depth": "head"}
        images = rounds.score(source, budget=LABELS, audit=AUDIT, **options).images
        adapted = rounds.adapt(source, {i: truth[pool.root / i] for i in images}, **options)
        audit, accuracy = rounds.evaluate(adapted), rounds.evaluate(adapted, unseen).accuracy
        draws.append([audit.accuracy, *audit.interval, accuracy, audit.exposed / audit.n])
    return draws
