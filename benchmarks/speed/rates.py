"""Decoding, the pool pass and the training step beside plain PyTorch, and a query beside modAL.

Each side runs in a process of its own, because lftl also tunes the allocator.
"""

from functools import partial

import numpy as np

from benchmarks.markdown import table
from benchmarks.speed.bench import apart

PHOTO, CLASSES = (400, 300), 12
# The pool's size, the number of runs, and each backbone with its number of timed steps.
CASES = {
    "cpu": (500, 3, {"resnet18": 2, "resnet50": 1}),
    "cuda": (55_000, 1, {"resnet50": 60, "resnet101": 60}),
}


def pass_and_step(bench):
    (count, repeats, backbones), rows = CASES[bench.device], []
    pool = bench.made("pictures", count, *PHOTO, CLASSES)

    def measure(backbone, steps):
        source = bench.made("source", backbone, CLASSES)
        bench.empty_cache()
        sides = [apart(f"loops:{s}", source, pool, bench.device, steps) for s in ("plain", "tuned")]
        return [*sides, apart("loops:limits", source, bench.device)]

    for backbone, steps in backbones.items():
        runs = [
            bench.kept(f"{backbone} {number}", partial(measure, backbone, steps))
            for number in range(repeats)
        ]
        for work in ("pass", "step"):
            plain, *tuned, limit, product = np.median(
                [[p[work], *t[work], top[work], top["product"]] for p, t, top in runs], axis=0
            )
            ours = [f"{rate:,.1f} ({rate / plain:.1f}x)" for rate in tuned]
            share = f"{tuned[1] / limit:.0%} of {product / 1e12:.3g} TFLOP/s"
            rows.append([f"{backbone} {work}", f"{plain:,.1f}", *ours, share])
    header = [
        "images/s",
        "plain",
        "lftl with decoding",
        "lftl once decoded",
        "share of matrix rate",
    ]
    table("Pass and step", header, rows)


def decoding(bench):
    def measure(*size):
        pool = bench.made("pictures", *size, CLASSES)
        bench.empty_cache()
        return [apart(f"loops:{side}_decoding", pool) for side in ("plain", "tuned")]

    rows = []
    for size in ((96, 4000, 3000), (5000, *PHOTO), (20_000, 32, 32)):
        plain, tuned = bench.kept(f"decoding {size}", partial(measure, *size))
        name = "{:,} of {} x {}".format(*size)
        rows.append([name, f"{plain:,.1f}", f"{tuned:,.1f}", f"{tuned / plain:.1f}"])
    table("Decoding", ["JPEGs/s", "plain", "lftl", "ratio"], rows)


def queries(bench):
    header = ["pool", "network", "type", "margin_sampling", "ContrastiveSampling", "ratio"]
    table("A modAL query", header, bench.kept("query", lambda: apart("modal_query:rows")))
