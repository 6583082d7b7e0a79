"""What stopping as advised costs, against labelling up to a cap."""

import numpy as np

from benchmarks.markdown import table
from benchmarks.shifts.suite import Case

TO_THE_CAP = Case("200 labels", batches=(10,) * 20)


def advice(suite):
    columns = []
    for ((_, *run),) in suite.runs(TO_THE_CAP, seeds=1).values():
        stop = next((entry for entry in run if entry["stop"]), run[-1])
        columns.append([stop["labels"], stop["unseen"], run[-1]["unseen"]])
    names = ("labels until the advice to stop", "accuracy then", "with 200 labels")
    rows = [
        [name, *(f"{x:.1f}" for x in (*row, row.mean()))]
        for name, row in zip(names, np.array(columns).T, strict=True)
    ]
    table("Stopping as advised", ["", *suite.tasks, "mean"], rows)
