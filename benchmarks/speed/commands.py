"""Every command and the modAL path as whole processes, in the order in which a user runs them."""

from functools import partial

from benchmarks.markdown import table
from benchmarks.speed.bench import lftl, python
from benchmarks.speed.rates import CLASSES, PHOTO

# The count, width, height and classes of the pictures, and the side that model and guide take.
POOLS = {
    "500 photos": (500, *PHOTO, CLASSES, 224),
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
    table("Seconds (peak GB)", ["", *columns], rows)


def cell(seconds, peak):
    return f"{seconds:.1f} ({peak / 1000:.1f})"


def answer(batch):
    """Fills in each picture's folder as its label."""
    header, *lines = batch.read_text().splitlines()
    batch.write_text("\n".join([header, *(line + line.split("/")[0] for line in lines)]))
    return batch


def measure(bench, count, width, height, classes, side):
    """The cache starts empty, so each pass is paid by the first command that needs it."""
    pool, device = bench.made("pictures", count, width, height, classes), ("--device", bench.device)
    r0, r1, batch, out = map(bench.fresh, ("r0", "r1", "batch.csv", "out"))
    out.parent.mkdir(exist_ok=True)
    bench.empty_cache()
    results = {}

    def timed(name, *arguments, run=lftl):
        bench.fresh(out.name)
        results[name] = run(*arguments)

    names = ("--classes", bench.made("names", classes), "--backbone", "resnet18")
    guide = ("--guide", bench.made("guide"), f"--set=guide_size={side}")
    weights = (
        "--weights",
        bench.made("weights", classes),
        "--resize",
        side * 8 // 7,
        "--crop",
        side,
    )
    timed("import", "import", *weights, *names, *guide, "--out", r0)
    first, head = ("--cur", r0, "--pool", pool, *device), "--set=depth=head"
    timed("score --pool", "score", *first, "--budget", BATCH, "--out", batch)
    timed("adapt", "adapt", *first, head, "--labels", answer(batch), "--out", r1)
    timed("status", "status", r1)
    for command in ("score", "evaluate", "predict"):
        timed(command, command, "--cur", r1, *device)
    for command in ("report", "export"):
        timed(command, command, "--cur", r1, "--out", out)
    timed("classes", "classes", "--cur", r1, "--add", "another", "--out", out)
    deep = ("--set=depth=backbone", "--set=steps=20")
    timed("adapt, 20 steps", "adapt", "--cur", r1, *deep, *device, "--out", out)
    timed("run", "run", *first, head, "--budget", 2 * BATCH, "--rounds", 2, "--out", out)
    timed("modAL", "-m", "benchmarks.speed.modal_loop", r0, pool, BATCH, bench.device, run=python)
    fresh = ("--weights", "none", f"--set=resize={side * 8 // 7}", f"--set=crop={side}")
    timed("init", "init", *names, *fresh, "--out", out)
    train = ("--data", pool, "--backbone", "resnet18", "--epochs", 1, "--set=source_frozen=1")
    timed("train-source", "train-source", *train, *fresh, *device, "--out", out)
    timed("recipe", "recipe", "--cur", r1)
    timed("cache", "cache")
    return results
