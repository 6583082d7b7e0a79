"""Running one measurement at a time, and keeping each result so that a rerun resumes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.keeping import kept
from lftl import rounds
from lftl.config.recipe_files import load_recipe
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
        """A recipe of the paper trains it in full."""
        name, settings = domain.replace("/", "_"), SOURCES.get(domain, {})
        if not load_recipe(recipe).has_teacher:
            name, settings = f"{name}_{recipe}", {}
        if not (path := self.out / "sources" / name).exists():
            rounds.train_source(self.data / domain, path, recipe=recipe, **settings)
        return path

    def runs(self, source, pool, recipe="default", **settings):
        """For each seed, each round's result."""

        def measure(seed):
            start = self.source(source, recipe)
            results = simulate(start, self.data / pool, recipe=recipe, seed=seed, **settings)
            return [result.as_dict() for result in results]

        name = _name(source, Path(pool).name, recipe, settings)
        return [self.kept(f"{name} seed={s}", lambda s=s: measure(s)) for s in range(self.seeds)]

    def timed_runs(self, source, pool, unseen, recipe="default", **settings):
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
                last = f"{scratch}/ckpt_r{entries[-1]['round']}"
                entries[-1]["accuracy_unseen"] = rounds.evaluate(last, self.data / unseen).accuracy
            return entries

        name = _name(source, Path(pool).name, f"{recipe} timed", settings)
        return [self.kept(f"{name} seed={s}", lambda s=s: measure(s)) for s in range(self.seeds)]


def _name(source, pool, recipe, settings):
    return " ".join([source, pool, recipe, *(f"{k}={v}" for k, v in sorted(settings.items()))])
