"""Accuracy on unseen images of eight real shifts, beside the peers. Run it again to resume.

python -m benchmarks.shifts DATA runs/shifts [PART ...]

DATA holds shifts/TASK/{source,source-test,pool,test} and pacs/{photo,sketch}, as class folders.
"""

import argparse
import warnings
from pathlib import Path

from benchmarks.shifts import (
    accuracy,
    audits,
    calibration,
    chains,
    harm,
    real_pools,
    stopping,
    wrong_labels,
)
from benchmarks.shifts.suite import Suite
from benchmarks.shifts.tasks import TASKS

PARTS = {
    "headline": accuracy.headline,
    "variants": accuracy.variants,
    "paper": accuracy.paper,
    "harm": harm.no_harm,
    "architectures": harm.architectures,
    "guides": accuracy.guides,
    "vpa": accuracy.vpa_terms,
    "audit": audits.coverage,
    "suspects": wrong_labels.suspects,
    "calibration": calibration.calibration,
    "stopping": stopping.advice,
    "junk": real_pools.junk,
    "new-class": real_pools.new_class,
    "init": real_pools.no_model,
    "keep": real_pools.keep,
    "chains": chains.chains,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("out", type=Path)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
parser.add_argument("--tasks", default=",".join(TASKS), help="to share the work among processes")
parser.add_argument("--seeds", type=int, default=3, help="for the headline")
arguments = parser.parse_args()
warnings.filterwarnings("ignore", module="sklearn")
tasks = tuple(arguments.tasks.split(","))
suite = Suite(arguments.data.resolve(), arguments.out.resolve(), tasks, arguments.seeds)
for part in [PARTS[name] for name in arguments.parts or PARTS]:
    part(suite)
