"""`lftl classes` and `lftl init`."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import torchvision
from helpers import CLASSES, TINY, answers_for, labels_of, ok, refused

from lftl import LftlError, rounds
from lftl.classes import change_classes
from lftl.porting import export_model, import_model, init_model, to_module
from lftl.status import status_of
from lftl.store.checkpoint import OTHER
from lftl.store.checkpoint_file import load_checkpoint
from lftl.store.hdf5 import loaded


def changed(cur, tmp_path, *options):
    ok("classes", "--cur", cur, *options, "--out", tmp_path / "changed")
    return load_checkpoint(tmp_path / "changed")


def anchors_of(checkpoint):
    return dict(zip(checkpoint.anchors.ids, checkpoint.anchors.features.tolist(), strict=True))


def images_of(pool, name, count):
    return [f"{name}/{file.name}" for file in sorted((pool / name).iterdir())[:count]]


def test_listing(r0):
    assert ok("classes", "--cur", r0).split() == CLASSES


def test_renaming_changes_only_names(r2, tmp_path):
    before = load_checkpoint(r2)
    after = changed(r2, tmp_path, "--rename", "BAR=disc", "--rename", "disc=bar")
    swap = {"bar": "disc", "disc": "bar", "cross": "cross"}
    assert (after.model.classes, after.model.id) == (["disc", "cross", "bar"], before.model.id)
    assert labels_of(after) == {image: swap[name] for image, name in labels_of(before).items()}
    assert anchors_of(after) == anchors_of(before)


def test_keeping_drops_outputs_and_turns_their_labels_into_other(r2, pool, tmp_path):
    before, after = load_checkpoint(r2), changed(r2, tmp_path, "--keep", "disc, bar")
    images = torch.randn(4, 3, 32, 32)
    torch.testing.assert_close(to_module(after)(images), to_module(before)(images)[:, [2, 0]])
    labels = labels_of(before)
    assert "cross" in labels.values()
    assert labels_of(after) == {i: OTHER if c == "cross" else c for i, c in labels.items()}
    assert anchors_of(after) == {
        i: a for i, a in anchors_of(before).items() if labels[i] != "cross"
    }
    result = rounds.evaluate(rounds.adapt(after, labels), pool)  # both by the old names
    assert (result.n, result.rejection.n, result.accuracy > 0.9) == (40, 20, True)


def test_merging(r2, pool, tmp_path):
    after = changed(r2, tmp_path, "--merge", "bar,cross=lines")
    assert after.model.classes == ["lines", "disc"]
    assert set(labels_of(after).values()) == {"lines", "disc"}
    assert anchors_of(after) == anchors_of(load_checkpoint(r2))
    assert rounds.evaluate(after, pool).accuracy >= rounds.evaluate(r2, pool).accuracy - 0.05
    assert rounds.evaluate(rounds.adapt(after), pool).accuracy > 0.95


def test_an_added_class_changes_no_prediction_until_it_is_taught(r2, tmp_path):
    after = changed(r2, tmp_path, "--add", "ring")
    assert [row[:2] for row in rounds.predict(after)] == [row[:2] for row in rounds.predict(r2)]
    assert len(rounds.score(after, budget=3).images) == 3
    assert rounds.adapt(after).model.classes == [*CLASSES, "ring"]


@pytest.fixture(scope="module")
def without_discs(source_images, guide, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two") / "source"
    shutil.copytree(source_images, folder, ignore=shutil.ignore_patterns("disc"))
    return rounds.train_source(folder, guide=guide, guide_size=32, **TINY)


def test_a_class_that_the_source_model_never_saw(without_discs, pool):
    labels = answers_for(images_of(pool, "bar", 4) + images_of(pool, "cross", 4))
    discs = images_of(pool, "disc", 8)
    with pytest.raises(LftlError, match="lftl classes --add"):
        rounds.adapt(without_discs, answers_for(discs), pool=pool)
    first = rounds.adapt(without_discs, labels | dict.fromkeys(discs[:3], OTHER), pool=pool)
    (group,) = status_of(first).new_classes
    assert 15 <= group.images <= 22
    assert all(image.startswith("disc/") for image in group.examples)
    # The three earlier answers stay as they are, but must not hold the new class back.
    second = rounds.adapt(change_classes(first, add="disc"), answers_for(discs[3:]))
    assert min(rounds.evaluate(second, pool).per_class.values()) >= 0.85
    assert not status_of(second).new_classes


def test_keeping_a_few_of_a_thousand_classes(pool, tmp_path):
    model = torchvision.models.resnet18()
    torch.save(model.state_dict(), tmp_path / "w.pt")
    names = [f"kind {n}, sort {n}" for n in range(1000)]
    source = import_model(weights=tmp_path / "w.pt", backbone="resnet18", classes=names, crop=32)
    few = change_classes(source, keep=[names[7], f'"{names[900]}", "{names[3]}"'])
    export_model(few, "state-dict", tmp_path / "few.pt")
    assert torch.equal(torch.load(tmp_path / "few.pt")["fc.weight"], model.fc.weight[[7, 900, 3]])
    labels = dict.fromkeys(images_of(pool, "bar", 2), names[3])
    adapted = rounds.adapt(few, labels, pool=pool, guide="none", depth="head")
    assert loaded(adapted.pool.logits).shape == (60, 3)


def test_a_users_module_gets_a_last_layer_of_the_new_size():
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))
    source = import_model(model, classes=CLASSES, resize=8, crop=8)
    assert to_module(change_classes(source, add=["a", "b"]))(torch.ones(1, 3, 8, 8)).shape == (1, 5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--add", "Bar"], "already"),
        (["--add", "(other)"], "is an answer"),
        (["--add", " "], "not text of 1"),
        (["--keep", "bar"], "at least 2"),
        (["--keep", "bar,dis"], "did you mean 'disc'"),
        (["--rename", "bar=disc"], "--merge"),
        (["--rename", "bar"], "OLD=NEW"),
        (["--rename", "bar=a", "--rename", "BAR=b"], "twice"),
        (["--merge", "bar=line"], "at least 2"),
        ([], "--out goes with"),
    ],
)
def test_mistakes(r0, tmp_path, options, cause):
    assert cause in refused("classes", "--cur", r0, *options, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_init_learns_from_a_few_labels_and_exports_as_timm(r0, pool, guide, tmp_path):
    export_model(r0, "safetensors", pretrained := tmp_path / "test_resnet.safetensors")
    (tmp_path / "classes.txt").write_text("\n".join(CLASSES))
    sizes = [f"--set={setting}" for setting in ("resize=36", "crop=32", "guide_size=32")]
    start = ("--classes", tmp_path / "classes.txt", "--backbone", pretrained, "--guide", guide)
    ok("init", *start, *sizes, "--out", tmp_path / "r0")
    confidences = [row[2] for row in rounds.predict(tmp_path / "r0", pool)]
    assert np.allclose(confidences, 1 / 3)
    loop = ("--pool", pool, "--budget", 12, "--rounds", 2, "--out", tmp_path, "--json")
    assert json.loads(ok("run", "--cur", tmp_path / "r0", *loop))["rounds"][-1]["accuracy"] > 0.85
    ok("export", "--cur", tmp_path / "ckpt_r2", "--out", tmp_path / "w.pt")
    timm.create_model("test_resnet", num_classes=3).load_state_dict(torch.load(tmp_path / "w.pt"))


def test_init_needs_two_classes():
    with pytest.raises(LftlError, match="at least 2"):
        init_model(["a"], backbone="test_resnet", backbone_weights="none")
