"""Time and peak memory on generated inputs, with no download. Run it again to resume.

python -m benchmarks.speed runs/speed [PART ...] [--device cuda]
"""

import argparse
from pathlib import Path

from benchmarks.speed import app, commands, head_round, job, large_pools, rates, stored
from benchmarks.speed.bench import Bench

PARTS = {
    "rates": rates.pass_and_step,
    "decoding": rates.decoding,
    "start-up": stored.start_up,
    "scale": stored.scale,
    "first-batch": large_pools.first_batch,
    "large-rounds": large_pools.rounds,
    "commands": commands.every_command,
    "head-round": head_round.interfaces,
    "query": rates.queries,
    "app": app.waits,
    "job": job.visda_size,
}
USUAL = {"cpu": [name for name in PARTS if name != "job"], "cuda": ["rates", "job"]}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
parser.add_argument("--device", choices=USUAL, default="cpu")
arguments = parser.parse_args()
bench = Bench(arguments.out.resolve(), arguments.device)
for part in [PARTS[name] for name in arguments.parts or USUAL[arguments.device]]:
    part(bench)
