"""Decoding, the pool pass and the training step beside plain PyTorch, and a query beside modAL.

Each side runs in a process of its own, because lftl also tunes the allocator.
"""

from functools import partial

from benchmarks.markdown import table
from benchmarks.speed.bench import apart

PHOTO, CLASSES = (400, 300), 12
# The pool's size, and each backbone with its number of timed steps.
CASES = {
    "cpu": (500, {"resnet18": 2, "resnet50": 1}),
    "cuda": (55_000, {"resnet50": 60, "resnet101": 60}),
}


def pass_and_step(bench):
    (count, backbones), rows = CASES[bench.device], []
    pool = bench.made("pictures", count, *PHOTO, CLASSES)

    def measure(backbone, steps):
        source = bench.made("source", backbone, CLASSES)
        bench.empty_cache()
        sides = [apart(f"loops:{s}", source, pool, bench.device, steps) for s in ("plain", "tuned")]
        return [*sides, apart("loops:limits", source, bench.device)]

    for backbone, steps in backbones.items():
        plain, tuned, limit = bench.kept(backbone, partial(measure, backbone, steps))
        for work in ("pass", "step"):
            ours = [f"{rate:,.1f} ({rate / plain[work]:.1f}x)" for rate in tuned[work]]
            share = f"{tuned[work][1] / limit[work]:.0%} of {limit['product'] / 1e12:.3g} TFLOP/s"
            rows.append([f"{backbone} {work}", f"{plain[work]:,.1f}", *ours, share])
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
