"""Running lftl on a task of the suite, and keeping each result so that a rerun resumes."""

import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.keeping import kept
from benchmarks.shifts import plain_torch
from benchmarks.shifts.tasks import load_task
from lftl import rounds
from lftl.data.pool import open_pool
from lftl.porting import import_model
from lftl.status import status_of
from lftl.store.atomic import atomic_path
from lftl.store.hdf5 import loaded

FIVE_ROUNDS = (10,) * 5


@dataclass(frozen=True)
class Case:
    """A departure from a task as it is. Each function gives a changed copy of its argument."""

    name: str = "plain"
    architecture: str = plain_torch.RESNET
    batches: tuple[int, ...] = FIVE_ROUNDS
    task: object = lambda task: task
    weights: object = lambda state: state
    start: object = None  # gives the first checkpoint of a task, if that is not its source model
    wrong_every: int = 0  # one label in this many names the next class instead
    settings: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Suite:
    data: Path
    out: Path
    tasks: tuple[str, ...]
    seeds: int
    scratch: TemporaryDirectory = field(default_factory=TemporaryDirectory)

    def results(self, name, measure, tasks=None, seeds=None):
        """{task: [`measure(task, seed)` for each seed]}."""
        return {
            task: [
                kept(
                    self.out,
                    f"{task} {name} seed={seed}",
                    lambda task=task, seed=seed: measure(load_task(self.data, task), seed),
                )
                for seed in range(seeds or self.seeds)
            ]
            for task in self.tasks
            if tasks is None or task in tasks
        }

    def runs(self, case, tasks=None, seeds=None):
        """Each result is a list over rounds, the source model first."""
        name = " ".join([case.name, *(f"{k}={v}" for k, v in sorted(case.settings.items()))])
        return self.results(name, lambda task, seed: self._run(case, task, seed), tasks, seeds)

    def source_weights(self, task, architecture=plain_torch.RESNET):
        path = self.out / "sources" / f"{task.name}-{architecture}.pt"
        if not path.exists():
            state = plain_torch.train_source_model(task, architecture).state_dict()
            with atomic_path(path, overwrite=True) as partial:
                torch.save(state, partial)
        return torch.load(path)

    def imported(self, task, state, architecture=plain_torch.RESNET):
        library = "torchvision" if architecture == plain_torch.RESNET else "timm"
        path = Path(self.scratch.name, "weights.pt")
        torch.save(state, path)
        return import_model(
            weights=path,
            backbone=f"{library}:{architecture}",
            classes=task.names or task.classes,
            **plain_torch.PREPROCESSING,
        )

    def listed(self, task, part):
        """An image list. The pool's has no labels, so that none can reach lftl unasked."""
        path = Path(self.scratch.name, f"{part}.txt")
        examples, labelled = getattr(task, part), part not in ("pool", "keep")
        names = {label: task.name_of(label) * labelled for label in {c for _, c in examples}}
        lines = (f"{file} {names[label]}" for file, label in examples)
        path.write_text("\n".join(line.strip() for line in lines))
        return path

    def accuracies(self, checkpoint, task):
        figures = {}
        for part in ("unseen", "skewed_unseen", "old_domain"):
            if getattr(task, part):
                result = rounds.evaluate(checkpoint, self.listed(task, part))
                figures[part] = 100 * result.accuracy
                figures |= vars(result.rejection) if result.rejection else {}
        return figures

    def adapted(self, checkpoint, task, case, seed):
        """After each round of the `case`: the checkpoint, and its figures."""
        pool, truth = open_pool(self.listed(task, "pool")), dict(task.pool)
        answers = {image: task.name_of(truth[pool.root / image]) for image in pool.ids}
        options = {"pool": pool, "seed": seed, "flip": task.flip, **case.settings}
        keep = self.listed(task, "keep") if task.keep else ()
        names, asked = list(checkpoint.model.classes), 0
        for size in case.batches:
            started, labels = time.perf_counter(), {}
            for image in rounds.score(checkpoint, budget=size, **options).images if size else ():
                asked, labels[image] = asked + 1, answers[image]
                if case.wrong_every and asked % case.wrong_every == case.wrong_every // 2:
                    labels[image] = names[(names.index(answers[image]) + 1) % len(names)]
            checkpoint = rounds.adapt(checkpoint, labels, keep=keep, **options)
            entry = asdict(checkpoint.history[-1]) | {"seconds": time.perf_counter() - started}
            entry["stop"] = status_of(checkpoint).advice.stop
            if (consensus := checkpoint.pool.consensus) is not None:
                taught = np.array(names)[loaded(consensus).argmax(axis=1)]
                entry["teacher"] = 100 * np.mean(taught == list(answers.values()))
            yield checkpoint, entry | self.accuracies(checkpoint, task)

    def _run(self, case, original, seed):
        task = case.task(original)
        if case.start:
            checkpoint = case.start(task)
        else:
            state = case.weights(self.source_weights(original, case.architecture))
            checkpoint = self.imported(task, state, case.architecture)
        first = {"labels": 0, **self.accuracies(checkpoint, task)}
        return [first, *(entry for _, entry in self.adapted(checkpoint, task, case, seed))]
