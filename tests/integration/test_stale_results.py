"""No result comes from an earlier state of the model, the pool or the settings."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from helpers import CLASSES, ok, refused
from torch import nn

from lftl import rounds
from lftl.cache import clear_cache
from lftl.data.pool import open_pool
from lftl.loop import teacher_inputs
from lftl.loop.outputs import outputs_on
from lftl.porting import import_model, to_module
from lftl.store.hdf5 import loaded
from lftl.teacher.embedding import Whitening


def logits(checkpoint, pool, **settings):
    recipe = rounds.recipe_in_force(checkpoint, **settings)
    return loaded(outputs_on(checkpoint, open_pool(pool), recipe, "cpu").logits)


def test_the_same_weights_in_another_architecture(pool, tmp_path):
    torch.save(timm.create_model("mobilenetv3_small_100").state_dict(), tmp_path / "w.pt")
    options = {"weights": tmp_path / "w.pt", "resize": 32, "crop": 32, "interpolation": "bilinear"}
    options |= {"mean": (0.5,) * 3, "std": (0.5,) * 3}
    names = ("timm:mobilenetv3_small_100", "timm:tf_mobilenetv3_small_100")  # padded otherwise
    first, second = (import_model(backbone=name, **options) for name in names)
    assert first.model.id == second.model.id
    assert not np.array_equal(logits(first, pool), logits(second, pool))


@pytest.mark.parametrize("activations", [(nn.ReLU(), nn.Tanh()), (torch.relu, torch.tanh)])
def test_a_module_with_another_activation(pool, activations):
    class Mine(nn.Module):
        def __init__(self, activation):
            super().__init__()
            torch.manual_seed(0)
            self.first, self.activation, self.last = nn.Linear(192, 8), activation, nn.Linear(8, 3)

        def forward(self, images):
            return self.last(self.activation(self.first(images.flatten(1))))

    modules = [Mine(activation) for activation in activations]
    checkpoints = [import_model(module, resize=8, crop=8, classes=CLASSES) for module in modules]
    first, second = (logits(checkpoint, pool, precision="float32") for checkpoint in checkpoints)
    assert not np.allclose(first, second, atol=0.01)
    images = torch.randn(2, 3, 8, 8)
    for checkpoint, module in zip(checkpoints, modules, strict=True):
        assert torch.equal(to_module(checkpoint)(images), module(images))


def test_an_added_file_is_all_that_the_guide_sees(r0, own_pool, monkeypatch, cold_cache):
    (kept := next(own_pool.glob("*/*"))).rename(away := own_pool.parent / "away.png")
    first, seen, real = rounds.adapt(r0, pool=own_pool), [], teacher_inputs.guide_features
    away.rename(kept)
    clear_cache()
    monkeypatch.setattr(
        teacher_inputs, "guide_features", lambda *a: seen.append(len(a[0])) or real(*a)
    )
    second = rounds.adapt(first).pool
    is_old = np.isin(second.digests, first.pool.digests)
    assert seen == [1]
    assert np.array_equal(second.guide[is_old], first.pool.guide)
    features, table = real(open_pool(own_pool), first.recipe, "auto"), second.guide_whitening
    assert np.allclose(Whitening(table[:, 0], table[:, 1:])(features), second.guide, atol=0.1)


def test_another_precision_on_the_stored_pool(r0, pool):
    adapted = rounds.adapt(r0, pool=pool, precision="bfloat16")
    fresh = logits(replace(adapted, pool=None), pool, precision="float32")
    assert np.array_equal(logits(adapted, pool, precision="float32"), fresh)
    assert not np.array_equal(adapted.pool.logits, fresh)


def test_a_resumed_run_notices_changed_labels(r0, own_pool, tmp_path):
    run = ("run", "--cur", r0, "--pool", own_pool, "--budget", 3, "--rounds", 1, "--out", tmp_path)
    ok(*run)
    name, file = rounds.open_checkpoint(tmp_path / "ckpt_r1").labels.ids[0].split("/")
    (own_pool / name / file).rename(own_pool / CLASSES[CLASSES.index(name) - 1] / file)
    assert "another set of labels" in refused(*run)


@pytest.mark.parametrize(
    "command",
    [
        "report --cur c --out c",
        "export --cur c --out link",
        "adapt --cur c --out ./c",
        "adapt --cur c --labels l.csv --out l.csv",
        "score --cur c --out c",
        "score --cur c --pool pool --out pool/a.png",
        "import --weights c --backbone resnet18 --out c",
        "train-source --data l.csv --out l.csv",
    ],
)
def test_no_output_may_be_an_input(r1, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pool").mkdir()
    for name in ("c", "l.csv", "pool/a.png"):
        shutil.copy(r1, name)
    (tmp_path / "link").hardlink_to("c")
    assert "also an input" in refused(*command.split(), "--force")
