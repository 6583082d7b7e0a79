"""Running one measurement at a time, and keeping each result so that a rerun resumes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from modAL.models import ActiveLearner
from modAL.uncertainty import margin_sampling
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from benchmarks.keeping import kept
from lftl import rounds
from lftl.budget import batch_sizes, label_count
from lftl.data.pool import open_pool
from lftl.data.truth import Truth
from lftl.likeness import guide_features
from lftl.recipe_files import load_recipe
from lftl.simulation import simulate

# Far less training than the paper's 20 epochs through all layers, so that two cores can do it.
SOURCES = {
    "pacs/photo": {"backbone": "resnet18.tv_in1k", "source_epochs": 3},
    "office31/amazon": {"source_epochs": 4, "source_frozen": 1},
    "office31/webcam": {"source_epochs": 5, "source_frozen": 1},
    "office31/dslr": {"source_epochs": 6, "source_frozen": 1},
}


@dataclass(frozen=True)
class Bench:
    data: Path
    out: Path
    seeds: int

    def kept(self, name, measure):
        return kept(self.out, name, measure)

    def source(self, domain, recipe="default"):
        path = self.out / "sources" / domain.replace("/", "_")
        if not path.exists():
            rounds.train_source(self.data / domain, path, recipe=recipe, **SOURCES.get(domain, {}))
        return path

    def runs(self, source, pool, truth=None, seeds=None, recipe="default", **settings):
        """For each seed, each round's result. `truth` is measured on if the pool's labels lie."""

        def measure(seed):
            start = self.source(source, recipe)
            entries = []
            for result in simulate(start, self.data / pool, recipe=recipe, seed=seed, **settings):
                true = vars(rounds.evaluate(result.checkpoint, self.data / truth)) if truth else {}
                entries.append(result.as_dict() | true)
            return entries

        name = _name(source, Path(pool).name, recipe, settings)
        return [
            self.kept(f"{name} seed={s}", lambda s=s: measure(s))
            for s in range(seeds or self.seeds)
        ]

    def timed_runs(self, source, pool, unseen=None, seeds=None, recipe="default", **settings):
        """As `runs`, but each is a whole `lftl run` process with an empty cache."""

        def measure(seed):
            options = [f"--set={key}={value}" for key, value in settings.items()]
            command = [sys.executable, "-m", "lftl_cli", "run", "--json", "--recipe", recipe]
            command += ["--cur", self.source(source), "--pool", self.data / pool, f"--seed={seed}"]
            with tempfile.TemporaryDirectory() as scratch:
                started = time.perf_counter()
                printed = subprocess.check_output(
                    [*command, *options, "--out", scratch], env=os.environ | {"LFTL_CACHE": scratch}
                )
                entries = json.loads(printed)["rounds"]
                entries[-1]["process_seconds"] = time.perf_counter() - started
                for entry in (entries[2], entries[-1]) if unseen else ():
                    checkpoint = f"{scratch}/ckpt_r{entry['round']}"
                    entry["accuracy_unseen"] = rounds.evaluate(
                        checkpoint, self.data / unseen
                    ).accuracy
            return entries

        name = _name(source, Path(pool).name, f"{recipe} timed", settings)
        return [
            self.kept(f"{name} seed={s}", lambda s=s: measure(s))
            for s in range(seeds or self.seeds)
        ]

    def do_it_yourself(self, pool, **budget):
        """Frozen DINOv2-S at 224 pixels, logistic regression and modAL's margin sampling."""

        def measure(seed):
            images, truth = open_pool(self.data / pool), Truth(self.data / pool)
            features = guide_features(images, load_recipe("default", {"guide_size": 224}), "auto")
            X, y = (
                StandardScaler().fit_transform(features),
                truth.of(images.ids, truth.class_names()),
            )
            learner = ActiveLearner(LogisticRegression(max_iter=300), margin_sampling)
            left, entries = (
                np.random.default_rng(seed).permutation(len(y)),
                [{"labels": 0, "accuracy": None}],
            )
            for size in batch_sizes(label_count(budget["total_budget"], len(y)), budget["rounds"]):
                picks = learner.query(X[left], n_instances=size)[0] if entries[1:] else range(size)
                learner.teach(X[left[picks]], y[left[picks]])
                left, right = np.delete(left, picks), learner.predict(X) == y
                shares = {"accuracy": right.mean(), "accuracy_unqueried": right[left].mean()}
                entries.append({"labels": len(y) - len(left), **shares})
            return entries

        name = _name("DINOv2", Path(pool).name, "peer", budget)
        return [self.kept(f"{name} seed={s}", lambda s=s: measure(s)) for s in range(self.seeds)]


def _name(source, pool, recipe, settings):
    return " ".join([source, pool, recipe, *(f"{k}={v}" for k, v in sorted(settings.items()))])
