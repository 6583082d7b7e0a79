"""Accuracy on the paper's kind of data, for comparing with it. Run it again to resume.

python -m benchmarks.label_efficiency DATA runs/bench [PART ...]

DATA holds office31/{amazon,dslr,webcam} and pacs/{photo,sketch,sketch-test}, as class folders.
"""

import argparse
from pathlib import Path

from benchmarks.label_efficiency import accuracy
from benchmarks.label_efficiency.bench import Bench

PARTS = {
    "office": accuracy.office,
    "sketch": accuracy.sketch,
    "sample": accuracy.sample_sizes,
    "paper-office": accuracy.paper_office,
    "paper": accuracy.paper_recipes,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("out", type=Path)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
parser.add_argument("--seeds", type=int, default=3)
arguments = parser.parse_args()
arguments.out.mkdir(parents=True, exist_ok=True)
bench = Bench(arguments.data.resolve(), arguments.out.resolve(), arguments.seeds)
for part in [PARTS[name] for name in arguments.parts or PARTS]:
    part(bench)
