"""Table cells and curves from runs. `runs` is a list over seeds of lists over rounds."""

import numpy as np


def mean(runs, number, key="accuracy"):
    return 100 * np.mean([run[number][key] for run in runs])


def spread(runs, number):
    if len(runs) < 2:
        return f"{mean(runs, number):.1f}"
    deviation = 100 * np.std([run[number]["accuracy"] for run in runs], ddof=1)
    return f"{mean(runs, number):.1f} ± {deviation:.1f}"


def with_unqueried(runs, number):
    return f"{mean(runs, number):.1f} ({mean(runs, number, 'accuracy_unqueried'):.1f})"


def curve(runs, labels=None):
    """Entries for `lftl.plots.draw_curves`."""
    return [
        {"labels": labels[n] if labels else entry["labels"], "accuracy": mean(runs, n) / 100}
        for n, entry in enumerate(runs[0])
        if entry["accuracy"] is not None
    ]
