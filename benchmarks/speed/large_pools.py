"""How the default's first batch and its rounds grow with the pool."""

from functools import partial

from benchmarks.markdown import table
from benchmarks.speed.bench import lftl
from benchmarks.speed.commands import answer
from benchmarks.speed.rates import CLASSES, PHOTO
from benchmarks.speed.stored import SIZES

PHOTOS, PASSED, BATCH = 100_000, 5000, 50


def first_batch(bench):
    """A pass takes the same time for each image, so it is timed on a part of the pool."""
    start = ("--cur", bench.made("imported", CLASSES, 224), "--device", bench.device)
    pool, part = (bench.made("pictures", count, *PHOTO, CLASSES) for count in (PHOTOS, PASSED))
    score = ("score", *start, "--pool", pool, "--guide", bench.made("guide"))

    def measure():
        bench.empty_cache()
        starting = lftl("predict", *start, "--data", bench.made("pictures", 1, *PHOTO, CLASSES))[0]
        passing = lftl("predict", *start, "--data", part)[0] - starting
        bench.empty_cache()
        return passing * PHOTOS / PASSED, *lftl(*score)

    whole_pass, seconds, peak = bench.kept("first batch", measure)
    row = [f"{whole_pass:.0f}", f"{seconds:.0f}", f"{seconds / whole_pass:.2f}", f"{peak:,.0f}"]
    table(f"{PHOTOS:,} photos", ["one pass, s", "first batch, s", "ratio", "MB"], [row])


def rounds(bench):
    small, large = (bench.kept(f"rounds {n}", partial(_rounds, bench, n)) for n in SIZES)
    rows = []
    for name, (first, _) in small.items():
        second, peak = large[name]
        rows.append([name, *(f"{x:.1f}" for x in (first, second, second / first)), f"{peak:,.0f}"])
    table("65 classes", ["seconds", *(f"{n:,}" for n in SIZES), "ratio", "MB at the larger"], rows)


def _rounds(bench, count):
    """The pictures are tiny, so that a million of them take minutes."""
    pool, r0 = bench.made("pictures", count, 16, 16, 65), bench.made("imported", 65, 16)
    r1, r2, batch = map(bench.fresh, ("r1", "r2", "batch.csv"))
    r1.parent.mkdir(exist_ok=True)
    options = ("--device", bench.device, "--set", "depth=head")
    first = ("--pool", pool, "--guide", bench.made("guide"), "--set", "guide_size=32")
    bench.empty_cache()
    return {
        "the first `adapt`": lftl("adapt", "--cur", r0, *first, *options, "--out", r1),
        "`score`": lftl("score", "--cur", r1, "--budget", BATCH, "--out", batch),
        "a later `adapt`": lftl(
            "adapt", "--cur", r1, "--labels", answer(batch), *options, "--out", r2
        ),
    }
