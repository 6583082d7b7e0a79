"""How many planted errors the report's list of mistaken labels holds."""

from functools import partial

import numpy as np

from benchmarks.markdown import table
from lftl import rounds
from lftl.data.pool import open_pool
from lftl.evaluation.suspects import suspect_labels

DRAWS, LABELS, AUDIT, WRONG = 5, 30, 30, 6


def suspects(suite):
    results = suite.results("suspects", partial(_draws, suite), seeds=1)
    found, listed = np.array([np.mean(runs[0], axis=0) for runs in results.values()]).T
    rows = [
        [f"errors among the first {2 * WRONG}", *(f"{x:.0%}" for x in (*found, found.mean()))],
        ["labels listed", *(f"{x:.0f}" for x in (*listed, listed.mean()))],
    ]
    table(f"{WRONG} of {LABELS + AUDIT} labels wrong", ["", *suite.tasks, "mean"], rows)


def _draws(suite, task, _):
    source, truth = suite.imported(task, suite.source_weights(task)), dict(task.pool)
    pool, draws = open_pool(suite.listed(task, "pool")), []
    for seed in range(DRAWS):
        options, rng = {"pool": pool, "seed": seed, "depth": "head"}, np.random.default_rng(seed)
        images = rounds.score(source, budget=LABELS, audit=AUDIT, **options).images
        labels = {image: truth[pool.root / image] for image in images}
        wrong = [images[at] for at in rng.permutation(len(images))[:WRONG]]
        labels |= {i: str(rng.choice([c for c in task.classes if c != labels[i]])) for i in wrong}
        adapted = rounds.adapt(source, labels, **options)
        listed = [adapted.labels.ids[s.entry] for s in suspect_labels(adapted)]
        draws.append([len({*listed[: 2 * WRONG]} & {*wrong}) / WRONG, len(listed)])
    return draws
