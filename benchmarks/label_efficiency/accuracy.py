"""Accuracy against labels, time, and ablations."""

from itertools import permutations

import numpy as np
from matplotlib.figure import Figure

from benchmarks.label_efficiency.cells import curve, mean, spread, with_unqueried
from benchmarks.markdown import table
from lftl.plots import draw_curves

GUIDES = {"default": {}, "`--guide none`": {"guide": "none"}}
PEER = "DINOv2, logistic regression, margin"
OFFICE = list(permutations(["office31/amazon", "office31/dslr", "office31/webcam"], 2))
TUNED_ON = [("office31/webcam", "office31/amazon"), ("office31/amazon", "office31/webcam")]
SKETCH = ("pacs/photo", "pacs/sketch")
TEN = {"total_budget": "10%", "rounds": 10}
FIVE = {"total_budget": "5%", "rounds": 5}
QUARTER = {"total_budget": "2.5%", "rounds": 5}


def task_name(task):
    return "→".join(domain.split("/")[1][0].upper() for domain in task)


def office(bench):
    """5% is the fifth of ten rounds of 1%, as in the authors' code."""
    rows = []
    for name, settings in GUIDES.items():
        for labels, budget, number in (("2.5%", QUARTER, 5), ("5%", TEN, 5), ("10%", TEN, 10)):
            tasks = [bench.runs(*task, **budget, **settings) for task in OFFICE]
            cells = [f"{mean(runs, number):.1f}" for runs in tasks]
            overall = [
                [
                    {
                        k: np.mean([t[s][number][k] for t in tasks])
                        for k in ("accuracy", "accuracy_unqueried")
                    }
                ]
                for s in range(bench.seeds)
            ]
            rows.append(
                [
                    name,
                    labels,
                    *cells,
                    spread(overall, 0),
                    f"{mean(overall, 0, 'accuracy_unqueried'):.1f}",
                ]
            )
    start = [mean(runs, 0) for runs in tasks]
    rows.insert(
        0, ["source model", "0", *(f"{value:.1f}" for value in [*start, np.mean(start)]), ""]
    )
    table("Office-31", ["", "labels", *map(task_name, OFFICE), "mean", "unqueried"], rows)


def sketch_runs(bench, **settings):
    return bench.timed_runs(*SKETCH, unseen="pacs/sketch-test", **FIVE, **settings)


def sketch(bench):
    rows = []
    for name, settings in GUIDES.items():
        runs = sketch_runs(bench, **settings)
        for number in (2, 5):
            others = [
                f"{mean(runs, number, k):.1f}" for k in ("accuracy_unqueried", "accuracy_unseen")
            ]
            seconds = ", ".join(f"{run[5]['process_seconds']:.0f}" for run in runs) * (number == 5)
            rows.append([name, f"{number}%", spread(runs, number), *others, seconds])
    table("The sketch job", ["", "labels", "pool", "unqueried", "unseen", "seconds"], rows)


def office_time(bench):
    rows = [
        [
            name,
            round(
                bench.timed_runs(*OFFICE[0], seeds=1, **TEN, **settings)[0][-1]["process_seconds"]
            ),
        ]
        for name, settings in GUIDES.items()
    ]
    table("amazon to dslr, 10 rounds", ["", "seconds"], rows)


def peer(bench):
    """Also draws the plot, which needs all three."""
    figure, rows = Figure(figsize=(10, 4.4), dpi=110, layout="constrained"), []
    jobs = {"Office-31, mean of 6 tasks": (OFFICE, TEN), "Photos to sketches": ([SKETCH], FIVE)}
    for axes, (title, (tasks, budget)) in zip(figure.subplots(1, 2), jobs.items(), strict=True):
        arms = {
            name: [
                sketch_runs(bench, **settings)
                if task == SKETCH
                else bench.runs(*task, **budget, **settings)
                for task in tasks
            ]
            for name, settings in GUIDES.items()
        }
        arms[PEER] = [bench.do_it_yourself(pool, **budget) for _, pool in tasks]
        numbers = range(1, budget["rounds"] + 1)
        for place, task in enumerate(tasks):
            theirs = arms[PEER][place]
            leads = [
                min(mean(arms[g][place], n) - mean(theirs, n) for n in numbers) for g in GUIDES
            ]
            cells = [with_unqueried(theirs, n) for n in (2, 5, numbers[-1])]
            rows.append([task_name(task), *cells, *(f"{lead:+.1f}" for lead in leads)])
        pooled = {
            name.strip("`"): [run for runs in arm for run in runs] for name, arm in arms.items()
        }
        draw_curves(axes, {name: curve(runs, range(11)) for name, runs in pooled.items()})
        paper = (
            ([5, 10], [93.5, 95.4], "the paper")
            if tasks == OFFICE
            else ([2, 5], [67.1, 79.4], "the authors' code")
        )
        axes.plot(paper[0], paper[1], "k*", markersize=9, label=paper[2])
        axes.set(
            title=title, xlabel="labels (% of the pool)", ylim=(70 if tasks == OFFICE else 40, 100)
        )
        axes.legend(
            frameon=False,
            fontsize="small",
            loc="upper center",
            bbox_to_anchor=(0.5, -0.17),
            ncols=2,
        )
    figure.savefig(bench.out / "label-efficiency.png")
    header = ["", "2%", "5%", "last round", *(f"least lead of {name}" for name in GUIDES)]
    table(PEER, header, rows)


def ablation(bench):
    changes = {
        "`--guide none`": {},
        "without coverage": {"strategy": "cas"},
        "without propagation": {"pseudo_labels": "none"},
        "without the warm-up": {"warm_up_epochs": 0},
        "without smoothing": {"smoothing": 0},
        "without L_ent": {"beta_ent": 0},
        "without L_vpa": {"beta_vpa": 0},
    }
    rows = []
    for name, settings in changes.items():
        tasks = [
            bench.runs(*task, guide="none", **(FIVE if settings else TEN), **settings)
            for task in TUNED_ON
        ]
        rows.append([name, *(spread(runs, number) for runs in tasks for number in (1, 5))])
    table("Ablation", ["", *(f"{task_name(t)} {n}%" for t in TUNED_ON for n in (1, 5))], rows)
    heads = {name: bench.runs(*SKETCH, depth="head", **FIVE, **s) for name, s in GUIDES.items()}
    table(
        "The sketch job with `depth: head`",
        ["", "2%", "5%"],
        [[n, spread(r, 2), spread(r, 5)] for n, r in heads.items()],
    )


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
