"""Pools and labels that could make adapting worse than leaving it."""

import shutil

import numpy as np
from PIL import Image, ImageChops, ImageEnhance

from benchmarks.label_efficiency.accuracy import FIVE, GUIDES, SKETCH, TEN, TUNED_ON, task_name
from benchmarks.label_efficiency.cells import mean
from benchmarks.markdown import table
from lftl import rounds

AMAZON, DSLR, WEBCAM = "office31/amazon", "office31/dslr", "office31/webcam"
CROSS_ENTROPY = {
    "pseudo_labels": "none",
    "beta_ent": 0,
    "beta_vpa": 0,
    "smoothing": 0,
    "depth": "head",
    "guide": "none",
}


def files_by_class(bench, domain):
    return {
        folder.name: sorted(folder.iterdir()) for folder in sorted((bench.data / domain).iterdir())
    }


def as_list(bench, name, labelled_files):
    path = bench.out / f"{name}.txt"
    path.write_text("".join(f"{file} {label}\n" for file, label in labelled_files))
    return path


def skewed(bench, domain):
    """8 classes fill 90%, 15 share the rest, and 8 are absent."""
    files, rng = files_by_class(bench, domain), np.random.default_rng(1)
    order = rng.permutation(list(files))
    common, rare = ([(f, c) for c in part for f in files[c]] for part in (order[:8], order[8:23]))
    kept = [rare[i] for i in rng.choice(len(rare), len(common) // 9, replace=False)]
    return as_list(bench, f"skewed-{domain.split('/')[1]}", common + kept)


def mislabelled(bench, domain):
    files, rng = files_by_class(bench, domain), np.random.default_rng(0)
    pairs = [
        (
            file,
            rng.choice([other for other in files if other != name]) if rng.random() < 0.1 else name,
        )
        for name in files
        for file in files[name]
    ]
    return as_list(bench, f"mislabelled-{domain.split('/')[1]}", pairs)


def least_lead(runs, baseline):
    return f"{min(mean(runs, n) - baseline(n) for n in range(1, len(runs[0]))):+.1f}"


def over_source(runs):
    return least_lead(runs, lambda _: mean(runs, 0))


def frames_among_ten_picks(bench, settings):
    """The frames copy the image that would be picked first, which is the hardest case."""
    source, pool = bench.source(AMAZON), bench.out / "frames"
    options = {"recipe": "default", "budget": 10, **settings}
    first = rounds.score(source, pool=bench.data / WEBCAM, **options).images[0]
    shutil.rmtree(pool, ignore_errors=True)
    pool.mkdir()
    (pool / "webcam").symlink_to(bench.data / WEBCAM)
    picture, rng = Image.open(bench.data / WEBCAM / first), np.random.default_rng(0)
    for number in range(60):
        frame = ImageChops.offset(picture, *rng.integers(-4, 5, 2).tolist())
        ImageEnhance.Brightness(frame).enhance(rng.uniform(0.95, 1.05)).save(
            pool / f"frame{number}.jpg"
        )
    picks = rounds.score(source, pool=pool, **options).images
    return sum(image.startswith("frame") or image == f"webcam/{first}" for image in picks)


def no_harm(bench):
    def row(name, measure):
        return [name, *(measure(settings) for settings in GUIDES.values())]

    rows = []
    for source, domain in TUNED_ON:
        pool = skewed(bench, domain)
        plain = [
            bench.runs(source, pool, strategy=s, **TEN, **CROSS_ENTROPY)
            for s in ("margin", "random")
        ]
        rows.append(
            row(
                f"skewed {task_name((source, domain))}: least lead over cross-entropy",
                lambda s, task=(source, pool), plain=plain: least_lead(
                    bench.runs(*task, **TEN, **s), lambda n: max(mean(runs, n) for runs in plain)
                ),
            )
        )
    calm = {
        "little shift, W→D": ((WEBCAM, DSLR), TEN),
        "little shift, D→W": ((DSLR, WEBCAM), TEN),
        "little shift and skewed, D→W": ((DSLR, skewed(bench, WEBCAM)), TEN),
        "no shift, the source images of dslr": ((DSLR, DSLR), FIVE),
        "5 labels for 31 classes, A→D": ((AMAZON, DSLR), {"total_budget": 5, "rounds": 1}),
        "3 labels for 7 classes, sketches": (SKETCH, {"total_budget": 3, "rounds": 1, "seeds": 1}),
        "a tenth of labels wrong, A→W": (
            (AMAZON, mislabelled(bench, WEBCAM)),
            FIVE | {"truth": WEBCAM},
        ),
        "a tenth of labels wrong, W→A": (
            (WEBCAM, mislabelled(bench, AMAZON)),
            FIVE | {"truth": AMAZON},
        ),
    }
    for name, (task, budget) in calm.items():
        rows.append(
            row(
                f"{name}: least lead over the source model",
                lambda s, t=task, b=budget: over_source(bench.runs(*t, **b, **s)),
            )
        )
    rows.append(
        row(
            "picks of 10 among 60 near-identical frames",
            lambda s: bench.kept(
                f"frames {s.get('guide')}", lambda: frames_among_ten_picks(bench, s)
            ),
        )
    )
    table("No harm", ["", *GUIDES], rows)
