"""Whether confidence matches accuracy on unseen images, and a threshold keeps its promise."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.markdown import table
from lftl import rounds
from lftl.data.pool import open_pool

DRAWS, LABELS, AUDIT, WANTED, BINS = 5, 20, 30, 0.9, 10


def calibration(suite):
    """Only the head is fitted, so that forty runs take minutes."""
    results = suite.results("calibration", partial(_draws, suite), seeds=1)
    tables = [np.array(runs[0]) for runs in results.values()]
    columns = [_summary(draws) for draws in (*tables, np.vstack(tables))]
    names = ("calibration error before", "after", f"accepted for {WANTED:.0%}", "right of those")
    rows = [[name, *cells] for name, *cells in zip(names, *columns, strict=True)]
    table(f"Confidence, with an audit of {AUDIT}", ["", *suite.tasks, "all"], rows)


def _summary(draws):
    before, after, accepted, right = 100 * draws.mean(axis=0)
    precision = f"{right / accepted:.0%}" if accepted else ""
    return f"{before:.1f}", f"{after:.1f}", f"{accepted:.0f}%", precision


def _draws(suite, task, _):
    source, truth = suite.imported(task, suite.source_weights(task)), dict(task.pool + task.unseen)
    pool, unseen = (open_pool(suite.listed(task, part)) for part in ("pool", "unseen"))

    def outcomes(checkpoint):
        rows = rounds.predict(checkpoint, unseen)
        return np.array(
            [(sure, name == truth[unseen.root / image]) for image, name, sure in rows]
        ).T

    draws = []
    for seed in range(DRAWS):
        options = {"pool": pool, "seed": seed, "depth": "head"}
        images = rounds.score(source, budget=LABELS, audit=AUDIT, **options).images
        adapted = rounds.adapt(source, {i: truth[pool.root / i] for i in images}, **options)
        raw = replace(adapted, history=[replace(adapted.history[-1], temperature=1)])
        threshold = rounds.evaluate(adapted, wanted_precision=WANTED).acceptance.threshold
        confidence, right = outcomes(adapted)
        accepted = confidence >= (threshold or np.inf)
        errors = _error(*outcomes(raw)), _error(confidence, right)
        draws.append([*errors, accepted.mean(), (accepted * right).mean()])
    return draws


def _error(confidence, right):
    """The expected calibration error, over bins of equal size."""
    bins = np.array_split((confidence - right)[np.argsort(confidence)], BINS)
    return sum(abs(gaps.sum()) for gaps in bins) / len(right)
