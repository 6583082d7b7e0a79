"""A job of VisDA-C's size, as one `lftl run` with an empty cache."""

from functools import partial

from benchmarks.markdown import table
from benchmarks.speed.bench import lftl
from benchmarks.speed.rates import CLASSES, PHOTO

# The paper's 780 steps of 64 + 64 images, each followed by a Mixup step.
PAPER = ("--recipe", "visda-c", "--set", "schedule=steps", "--set", "steps=78")


def visda_size(bench):
    pool = bench.made("pictures", 55_000, *PHOTO, CLASSES)
    source = bench.made("source", "resnet101", CLASSES)
    jobs = {
        "the paper's, 780 steps": PAPER,
        "default, head rounds": ("--guide", bench.made("guide"), "--set", "depth=head"),
    }

    def measure(options):
        bench.empty_cache()
        job = ("--cur", source, "--pool", pool, "--budget", "1%", "--rounds", 10)
        return lftl("run", *job, *options, "--device", bench.device, "--out", bench.fresh("run"))

    results = {name: bench.kept(name, partial(measure, options)) for name, options in jobs.items()}
    rows = [[name, f"{seconds:.0f}", f"{peak:,.0f}"] for name, (seconds, peak) in results.items()]
    table("55,000 images, ResNet-101, 10 rounds", ["recipe", "seconds", "host MB"], rows)
