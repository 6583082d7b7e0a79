"""`lftl import --check`."""

import re
import shlex
from dataclasses import replace

import pytest
from helpers import CLASSES, cli, ok, refused

from lftl.evaluation import preprocessing_check
from lftl.porting import export_model
from lftl.store.checkpoint_file import load_checkpoint

RIGHT = ("--resize", 36, "--crop", 32, "--stretch", "--interpolation", "bilinear")


@pytest.fixture
def start(r0, tmp_path, monkeypatch):
    monkeypatch.setattr(preprocessing_check, "_CROPS", (32, 64))  # larger ones only take time
    export_model(r0, "state-dict", tmp_path / "w.pt")
    (tmp_path / "classes.txt").write_text("\n".join(CLASSES))
    model = ("--weights", tmp_path / "w.pt", "--backbone", "test_resnet")
    return ("import", *model, "--classes", tmp_path / "classes.txt", "--out", tmp_path / "r0")


def suggested(message):
    return shlex.split(re.search(r"with: (.*)", " ".join(message.split()))[1])


def test_right_inputs_pass(start, source_images):
    result = cli(*start, *RIGHT, "--check", source_images)
    assert result.exit_code == 0
    assert "agrees with" in result.stderr


def test_labels_show_a_wrong_size_and_the_suggestion_mends_it(start, source_images, tmp_path):
    message = refused(*start, "--crop", 64, "--check", source_images)
    assert not (tmp_path / "r0").exists()
    ok(*start, *suggested(message), "--check", source_images)
    assert load_checkpoint(tmp_path / "r0").model.preprocessing.crop == 32


@pytest.mark.parametrize("wrong", [("--mean", 0, "--std", 1), ("--bgr",), ("--resize", 32)])
def test_the_models_own_predictions_find_its_exact_inputs(start, r0, own_pool, tmp_path, wrong):
    (own := own_pool / "own.csv").write_text(ok("predict", "--cur", r0, "--data", own_pool))
    message = refused(*start, *RIGHT, *wrong, "--check", own)
    ok(*start, *RIGHT, *wrong * ("--mean" not in wrong), *suggested(message), "--check", own)
    found, right = (load_checkpoint(c).model.preprocessing for c in (tmp_path / "r0", r0))
    assert replace(found, keep_aspect=False) == right  # which square images cannot show


def test_predictions_that_no_inputs_explain(start, r0, own_pool, tmp_path):
    (own := own_pool / "own.csv").write_text(ok("predict", "--cur", r0, "--data", own_pool))
    (tmp_path / "classes.txt").write_text("\n".join([*CLASSES[1:], CLASSES[0]]))
    assert "classes' order" in refused(*start, *RIGHT, "--check", own)
