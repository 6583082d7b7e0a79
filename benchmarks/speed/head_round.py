"""A round that fits only the head, through each interface, beside `import torch`."""

from pathlib import Path
from statistics import median

from benchmarks.markdown import table
from benchmarks.speed.bench import apart, lftl, python
from benchmarks.speed.rates import CLASSES

IMAGES, BATCH, RUNS = 1000, 10, 5


def interfaces(bench):
    seconds = bench.kept("head round", lambda: _measure(bench))
    rows = [
        [name, f"{s:.2f}", f"{s / seconds['`import torch`']:.2f}"] for name, s in seconds.items()
    ]
    table(f"A head round on {IMAGES:,} images", ["", "seconds", "over `import torch`"], rows)


def _measure(bench):
    """The pictures are small, because their size matters only to the passes, which are done."""
    pool, guide = bench.made("pictures", IMAGES, 32, 32, CLASSES), bench.made("guide")
    r1, labels, out = map(bench.fresh, ("r1", "labels.csv", "out"))
    source = bench.made("imported", CLASSES, 32)
    seconds = apart("head_round:in_process", source, pool, guide, r1, labels)
    adapt = ("adapt", "--cur", r1, "--labels", labels, "--out", out, "--force")
    pairs = [(python("-c", "import torch")[0], lftl(*adapt)[0]) for _ in range(RUNS)]
    torch, command = map(median, zip(*pairs, strict=True))
    return {"`import torch`": torch, "`lftl adapt`": command, **seconds}


def in_process(source, pool, guide, r1, labels):
    """Also writes the first round to `r1`, and the answers for a second one to `labels`."""
    from modAL.models import ActiveLearner

    from benchmarks.speed.loops import seconds
    from lftl import rounds
    from lftl.modal import VPAClassifier

    first = rounds.adapt(source, (), r1, pool=pool, guide=guide, guide_size=32, depth="head")
    answers = {image: Path(image).parent.name for image in rounds.score(first, budget=BATCH).images}
    labels.write_text("\n".join(["image,label", *map(",".join, answers.items())]))
    rounds_by_interface = {
        "`rounds.adapt`": lambda: rounds.adapt(first, answers),
        "modAL's `teach`": lambda: ActiveLearner(VPAClassifier(first)).teach(
            list(answers), list(answers.values())
        ),
    }
    return {name: median(map(seconds, [run] * RUNS)) for name, run in rounds_by_interface.items()}
