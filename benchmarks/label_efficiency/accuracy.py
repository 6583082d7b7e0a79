"""Accuracy on the pool, which is the paper's measure."""

from itertools import permutations

import numpy as np

from benchmarks.label_efficiency.cells import mean, spread
from benchmarks.markdown import table
from benchmarks.speed.bench import apart

GUIDES = {"default": {}, "`--guide none`": {"guide": "none"}}
QUICK = {
    "`--recipe quick`": {"recipe": "quick"},
    "the same with `teacher_images=400`": {"recipe": "quick", "teacher_images": 400},
}
OFFICE = list(permutations(["office31/amazon", "office31/dslr", "office31/webcam"], 2))
SKETCH = ("pacs/photo", "pacs/sketch")
SAMPLED = ("office31/webcam", "office31/amazon")
FIVE = {"total_budget": "5%", "rounds": 5}


def task_name(task):
    return "→".join(domain.split("/")[1][0].upper() for domain in task)


def office(bench):
    rows = []
    for (name, settings), labels in zip(GUIDES.items(), ("1%", "5%"), strict=True):
        tasks = [bench.runs(*task, total_budget=labels, rounds=5, **settings) for task in OFFICE]
        figures = [mean(runs, 5) for runs in tasks]
        unqueried = np.mean([mean(runs, 5, "accuracy_unqueried") for runs in tasks])
        rows.append([name, labels, *(f"{x:.1f}" for x in [*figures, np.mean(figures), unqueried])])
    start = [mean(runs, 0) for runs in tasks]
    rows.insert(0, ["source model", "0", *(f"{x:.1f}" for x in [*start, np.mean(start)]), ""])
    table("Office-31", ["", "labels", *map(task_name, OFFICE), "mean", "unqueried"], rows)


def sketch(bench):
    """Times are also in plain float32 passes over the pool, to compare machines roughly."""
    job = ("loops:plain_pass", bench.source(SKETCH[0]), bench.data / SKETCH[1], "cpu")
    plain, rows = bench.kept("plain pass", lambda: np.median([apart(*job) for _ in range(3)])), []
    for name, settings in (QUICK | GUIDES).items():
        runs = bench.timed_runs(*SKETCH, unseen="pacs/sketch-test", **FIVE, **settings)
        others = [f"{mean(runs, 5, k):.1f}" for k in ("accuracy_unqueried", "accuracy_unseen")]
        seconds = np.mean([run[5]["process_seconds"] for run in runs])
        times = f"{seconds:.0f}", f"{seconds / plain:.1f}"
        rows.append([name, spread(runs, 2), spread(runs, 5), *others, *times])
    table("The sketch job", ["", "2%", "5%", "unqueried", "unseen", "seconds", "passes"], rows)


def sample_sizes(bench):
    """What the teacher's sample costs, on the largest pool."""
    sizes = {"500": 500, "1,000": 1000, "2,000": 2000, "all 2,817": 2817}
    job = {"recipe": "quick", "total_budget": 50, "rounds": 5, "teacher_images_per_class": 0}
    results = [bench.runs(*SAMPLED, teacher_images=size, **job) for size in sizes.values()]
    cells = [f"{mean(runs, 5, 'accuracy_unqueried'):.1f}" for runs in results]
    table("50 labels", ["the teacher's sample", *sizes], [["unqueried", *cells]])


def paper_office(bench):
    """The paper's whole setting from amazon, which needs a GPU."""
    tasks = {task_name(task): bench.runs(*task, recipe="office31") for task in OFFICE[1::-1]}
    rows = [[name, *(spread(runs, n) for n in (0, 5, 10))] for name, runs in tasks.items()]
    table("The recipe office31", ["", "source", "5%", "10%"], rows)


def paper_recipes(bench):
    """For those who have the data, as class folders under office-home/DOMAIN and visda-c/SPLIT."""
    homes = sorted(f"office-home/{d.name}" for d in bench.data.glob("office-home/*") if d.is_dir())
    jobs = [("office-home", task, "accuracy") for task in permutations(homes, 2)]
    if (bench.data / "visda-c").is_dir():
        jobs.append(("visda-c", ("visda-c/train", "visda-c/validation"), "mean_class_accuracy"))
    rows = []
    for recipe, task, measure in jobs:
        runs = bench.runs(*task, recipe=recipe)
        rows.append([" to ".join(task), *(f"{mean(runs, n, measure):.1f}" for n in (0, 5, 10))])
    if rows:
        table("The paper's recipes", ["", "source", "round 5", "round 10"], rows)
