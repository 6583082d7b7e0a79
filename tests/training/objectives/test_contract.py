"""One contract for every objective, built in or registered."""

import itertools
import shutil

import numpy as np
import pytest
import torch
from helpers import answers_for, changed_parameters, refused, training_context

from lftl import LftlError, rounds
from lftl.config.settings import Recipe
from lftl.data.pixels import Pixels
from lftl.data.pool import open_pool
from lftl.models.records import restore
from lftl.store import savepoints
from lftl.store.checkpoint_file import load_checkpoint
from lftl.training.devices import choose_runtime
from lftl.training.epochs import Training
from lftl.training.inputs import ImageInputs
from lftl.training.objectives.registry import OBJECTIVES
from lftl.training.optimiser import Optimiser

PLUGIN = """
import torch
from lftl.training.objectives.base import Objective

class Tempered(Objective):
    def __init__(self, context):
        super().__init__(context)
        self.scale = torch.nn.Parameter(torch.ones(()))
        self.epochs = torch.nn.Buffer(torch.zeros(()))

    def start_epoch(self, position):
        self.epochs += 1

    def loss(self, outputs, position):
        return (self.scale * outputs["pool"].logits).square().mean() / self.epochs.item()
"""
EVERY = pytest.mark.parametrize("name", [*OBJECTIVES, "tempered"])
STEPS = {"schedule": "steps", "steps": 6, "epochs": 2, "batch_size": 8, "mixup_alpha": 0}


@pytest.fixture(autouse=True)
def plugin(tmp_path, monkeypatch):
    (info := tmp_path / "site" / "tempered-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: tempered\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[lftl.objectives]\ntempered = tempered:Tempered\n")
    (info.parent / "tempered.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(info.parent)


def options(name):
    teacher = {"pseudo_labels": "propagation", "head_epochs": 0} if name == "distillation" else {}
    return {"recipe": "short", "objective": name, **STEPS, **teacher}


@EVERY
def test_it_learns_from_unlabelled_images_and_trains_its_own_parameters(r0, pool, name):
    model, runtime = load_checkpoint(r0).model, choose_runtime("cpu", "float32")
    network, none = restore(model), np.arange(0)
    inputs = ImageInputs(Pixels(open_pool(pool), model.preprocessing), runtime)
    recipe = Recipe(objective=name, weight_decay=0, **STEPS)
    training = Training(training_context(network, inputs, none, none, recipe, runtime))
    parameters = [*network.backbone.parameters(), *training._objective.parameters()]
    before = [parameter.detach().clone() for parameter in parameters]
    assert training.run(np.random.default_rng(0)) == 6
    assert not any(map(torch.equal, before, parameters))
    assert all(parameter.isfinite().all() for parameter in parameters)


@EVERY
@pytest.mark.parametrize("until", [2, 5])
def test_a_resumed_training_equals_an_unbroken_one(r1, monkeypatch, cold_cache, name, until):
    def step(optimiser, loss):
        if next(count) == until:
            raise KeyboardInterrupt
        real(optimiser, loss)

    unbroken, count, real = rounds.adapt(r1, **options(name)), itertools.count(), Optimiser.step
    monkeypatch.setattr(Optimiser, "step", step)
    monkeypatch.setattr(savepoints, "SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(KeyboardInterrupt):
        rounds.adapt(r1, **options(name))
    assert rounds.adapt(r1, **options(name)).model.id == unbroken.model.id
    assert next(count) == 6 + 1
    assert changed_parameters(unbroken, load_checkpoint(r1))


@EVERY
@pytest.mark.parametrize(("images", "labels"), [(1, 0), (3, 2), (2, 2)])
def test_it_bears_the_smallest_pools(r0, pool, tmp_path, name, images, labels):
    (folder := tmp_path / "pool" / "bar").mkdir(parents=True)
    files = [shutil.copy(file, folder) for file in sorted(pool.glob("bar/*"))[:images]]
    answers = answers_for("/".join(file.split("/")[-2:]) for file in files[:labels])
    adapted = rounds.adapt(r0, answers, pool=folder.parent, **options(name))
    assert np.isfinite(adapted.pool.logits).all()


def test_unknown_and_unfit_objectives_are_refused(r1, tmp_path):
    adapt = ("adapt", "--cur", r1, "--out", tmp_path / "r2", "--recipe", "short")
    assert "did you mean 'sfda2'" in refused(*adapt, "--set", "objective=sfda")
    assert "no objective" in refused(*adapt, "--set", "objective=tempered:Tempered")
    assert "needs the teacher" in refused(*adapt, "--set", "objective=distillation")
    with pytest.raises(LftlError, match="frozen=0"):
        rounds.adapt(r1, recipe="shot-plus-plus", frozen=0.5)
