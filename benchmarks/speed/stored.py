"""Commands that work from stored outputs: how soon they answer, and how they grow."""

from functools import partial
from statistics import median

from benchmarks.markdown import table
from benchmarks.speed.bench import apart, lftl, python

SIZES = (100_000, 1_000_000)


def medians(commands, repeats):
    """Seconds and megabytes by name. They take turns, so that a slow spell hits all alike."""
    runs = [[command() for command in commands.values()] for _ in range(repeats)]
    by_command = [
        list(map(median, zip(*of_one, strict=True))) for of_one in zip(*runs, strict=True)
    ]
    return dict(zip(commands, by_command, strict=True))


def scorings(bench, count, classes):
    cur, prev = (bench.made("logits", count, classes, seed, suffix=".npy") for seed in (0, 1))
    score = partial(lftl, "score", "--budget", 50, "--cur")
    checkpoint = bench.made("adapted", count, classes)
    return {
        "`status`": partial(lftl, "status", checkpoint),
        "`score`, CAS on .npy": partial(score, cur, "--prev", prev),
        "`score --strategy cas`": partial(score, checkpoint, "--strategy", "cas"),
        "`score`": partial(score, checkpoint),
        "`score --budget 1%`": partial(score, checkpoint, "--budget", "1%"),
    }


def start_up(bench):
    def measure():
        first = {
            "`import torch`": partial(python, "-c", "import torch"),
            "`--help`": partial(lftl, "--help"),
        }
        return medians(first | scorings(bench, 55_000, 12), 7)

    results = bench.kept("start-up", measure)
    unit = results["`import torch`"][0]
    rows = [
        [name, f"{s:.2f}", f"{s / unit:.2f}", f"{mb:,.0f}"] for name, (s, mb) in results.items()
    ]
    table("55,000 x 12 stored outputs", ["", "seconds", "over `import torch`", "MB"], rows)


def scale(bench):
    def graph(count):
        bench.empty_cache()
        return apart("loops:graph", count)

    small, large = bench.kept("scale", lambda: [medians(scorings(bench, n, 65), 3) for n in SIZES])
    graphs = bench.kept("graph", lambda: [graph(count) for count in SIZES])
    rows = [
        [
            name,
            f"{s:.2f}",
            f"{large[name][0]:.2f}",
            f"{large[name][0] / s:.1f}",
            f"{large[name][1]:,.0f}",
        ]
        for name, (s, _) in small.items()
    ]
    (first, _), (second, _) = graphs
    found = "finds {:.0%} and {:.0%}".format(*(recall for _, recall in graphs))
    rows.append(
        [f"the graph ({found})", f"{first:.1f}", f"{second:.1f}", f"{second / first:.1f}", ""]
    )
    table("65 classes", ["seconds", *(f"{n:,}" for n in SIZES), "ratio", "MB at the larger"], rows)
