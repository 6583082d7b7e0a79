"""Every command and the modAL path as whole processes: with an empty cache, then once more."""

from functools import partial

from benchmarks.markdown import table
from benchmarks.speed.bench import lftl, python
from benchmarks.speed.rates import CLASSES, PHOTO

# The count, width, height and classes of the pictures, and the side that the model takes.
POOLS = {
    "500 photos": (500, *PHOTO, CLASSES, 224),
    "5,000 photos": (5000, *PHOTO, CLASSES, 224),
    "96 of 12 MP": (96, 4000, 3000, CLASSES, 224),
    "20,000 tiny": (20_000, 32, 32, CLASSES, 32),
    "1,000 classes": (5000, 32, 32, 1000, 32),
}
BATCH = 20


def every_command(bench):
    columns = {name: bench.kept(name, partial(measure, bench, *p)) for name, p in POOLS.items()}
    rows = [
        [f"`{command}`", *(cell(*results[command]) for results in columns.values())]
        for command in columns["500 photos"]
    ]
    table("Seconds cold / warm (peak GB)", ["", *columns], rows)
    seconds, peak = bench.kept("demo", lambda: lftl("demo", "--device", bench.device))
    print(f"\n`demo`: {seconds:.0f} s, {peak / 1000:.1f} GB")


def cell(cold, warm):
    return f"{cold[0]:.1f} / {warm[0]:.1f} ({max(cold[1], warm[1]) / 1000:.1f})"


def answer(batch):
    """Fills in each picture's folder as its label."""
    header, *lines = batch.read_text().splitlines()
    batch.write_text("\n".join([header, *(line + line.split("/")[0] for line in lines)]))
    return batch


def measure(bench, count, width, height, classes, side):
    pool, device = bench.made("pictures", count, width, height, classes), ("--device", bench.device)
    r0, r1, batch, out = map(bench.fresh, ("r0", "r1", "batch.csv", "out"))
    out.parent.mkdir(exist_ok=True)
    results = {}

    def timed(name, *arguments, writes=out, run=lftl):
        bench.empty_cache()
        results[name] = []
        for _ in ("cold", "warm"):
            bench.fresh(writes.name)
            results[name].append(run(*arguments))

    small = (
        "--set",
        f"resize={side * 8 // 7}",
        "--set",
        f"crop={side}",
        "--set",
        "source_frozen=1",
    )
    train = ("--backbone", "resnet18", "--weights", "none", "--epochs", 1, "--guide", "none")
    timed(
        "train-source",
        "train-source",
        "--data",
        pool,
        *train,
        *small,
        *device,
        "--out",
        r0,
        writes=r0,
    )
    weights = bench.made("weights", classes)
    timed("import", "import", "--weights", weights, "--backbone", "resnet18", "--out", out)
    first = ("--cur", r0, "--pool", pool, *device)
    timed("score --pool", "score", *first, "--budget", BATCH, "--out", batch, writes=batch)
    head = ("--set", "depth=head")
    timed("adapt", "adapt", *first, *head, "--labels", answer(batch), "--out", r1, writes=r1)
    timed(
        "adapt, all layers", "adapt", "--cur", r1, "--set", "depth=backbone", *device, "--out", out
    )
    timed("status", "status", r1)
    for command in ("score", "evaluate", "predict"):
        timed(command, command, "--cur", r1, *device)
    for command in ("report", "export"):
        timed(command, command, "--cur", r1, "--out", out)
    timed("run", "run", *first, *head, "--budget", 2 * BATCH, "--rounds", 2, "--out", out)
    timed("modAL", "-m", "benchmarks.speed.modal_loop", r0, pool, BATCH, bench.device, run=python)
    results["cache"] = [lftl("cache") for _ in range(2)]
    return results
