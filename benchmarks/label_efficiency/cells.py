"""Table cells from runs. `runs` is a list over seeds of lists over rounds."""

import numpy as np


def mean(runs, number, key="accuracy"):
    return 100 * np.mean([run[number][key] for run in runs])


def spread(runs, number):
    if len(runs) < 2:
        return f"{mean(runs, number):.1f}"
    deviation = 100 * np.std([run[number]["accuracy"] for run in runs], ddof=1)
    return f"{mean(runs, number):.1f} ± {deviation:.1f}"
