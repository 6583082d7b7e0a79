"""Calibrated confidence, and the threshold for a wanted precision."""

import json

import numpy as np
import pytest
import torch
from helpers import CLASSES, TINY, answers_for, cli, ok, rows_of

from lftl import LftlError, rounds
from lftl.evaluation.metrics import acceptance
from lftl.loop.calibration import fit_temperature
from lftl.modal import VPAClassifier
from lftl.models.records import restore
from lftl.porting import export_model, import_model, to_module
from lftl.store.checkpoint_file import load_checkpoint
from lftl.utils.arrays import softmax


@pytest.fixture(scope="module")
def doubted(r0, pool, tmp_path_factory):
    """Half of its audit contradicts the model."""
    path = tmp_path_factory.mktemp("doubted") / "r1"
    images = rounds.score(r0, pool=pool, budget=12, audit=20).images
    labels = answers_for(images)
    labels |= {image: CLASSES[CLASSES.index(labels[image]) - 1] for image in images[22:]}
    rounds.adapt(r0, labels, path, pool=pool, depth="head")
    return path


@pytest.mark.parametrize("true", [0.5, 1, 3])
def test_many_labels_find_the_true_temperature_and_few_stay_nearer_1(true):
    rng = np.random.default_rng(0)
    logits = 3 * rng.standard_normal((3000, 4))
    classes = (logits / true + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(logits, classes, 0.5) == pytest.approx(true, rel=0.08)
    assert 0.7 < fit_temperature(logits[:1], classes[:1], 0.5) < 1.5


def test_only_an_audit_calibrates(r1, doubted):
    assert load_checkpoint(r1).temperature == 1
    assert load_checkpoint(doubted).temperature > 1.2
    assert rounds.adapt(doubted, temperature_spread=0, depth="head").temperature == 1
    final = rounds.adapt(doubted, final=True, depth="head")
    assert final.temperature == load_checkpoint(doubted).temperature
    with pytest.raises(LftlError, match="needs --data"):
        rounds.evaluate(final, wanted_precision=0.9)


def test_every_interface_gives_the_same_confidence(doubted, pool, tmp_path):
    checkpoint = load_checkpoint(doubted)
    images, _, confidence = zip(*rounds.predict(doubted), strict=True)
    assert np.allclose(VPAClassifier(doubted).predict_proba(list(images)).max(axis=1), confidence)
    batch = torch.randn(2, *checkpoint.model.preprocessing.shape)
    with torch.no_grad():
        raw, exported = restore(checkpoint.model)(batch)[1], to_module(doubted)(batch)
    assert torch.allclose(exported, raw / checkpoint.temperature, atol=1e-3)
    export_model(doubted, "state-dict", weights := tmp_path / "model.pt")
    inputs = vars(checkpoint.model.preprocessing)
    back = import_model(weights=weights, backbone=TINY["backbone"], classes=CLASSES, **inputs)
    assert np.allclose([row[2] for row in rounds.predict(back, pool)], confidence, atol=5e-3)


def test_the_pools_labels_are_calibrated_too(doubted, tmp_path):
    export_model(doubted, "labels", tmp_path / "labels.csv")
    rows = [
        row for row in rows_of((tmp_path / "labels.csv").read_text()) if row["source"] == "model"
    ]
    assert np.mean([float(row["confidence"]) for row in rows]) < 0.8


@pytest.mark.parametrize(
    ("wanted", "threshold", "accepted"),
    [(0.95, 0.96875, 2), (0.8, 0.75, 5), (0.6, 0.625, 6), (0.99, None, 0)],
)
def test_the_threshold_is_the_lowest_that_labels_and_confidence_bear_out(
    wanted, threshold, accepted
):
    confidence = np.array([0.625, 0.984375, 0.875, 0.96875, 0.875, 0.75])
    table, truth = np.column_stack([confidence, 1 - confidence]), np.array([1, 0, 0, 0, 1, 0])
    found = acceptance(table, truth, wanted)
    assert (found.threshold, found.accepted) == (pytest.approx(threshold, abs=1e-4), accepted)
    assert acceptance(softmax(np.zeros((0, 2))), truth[:0], wanted).threshold is None


def test_the_threshold_holds_for_what_predict_prints(doubted, pool):
    job = ("evaluate", "--cur", doubted, "--data", pool, "--wanted-precision")
    found = json.loads(ok(*job, "50%", "--json"))["acceptance"]
    labels = load_checkpoint(doubted).labels
    trained = set(np.array(labels.ids)[labels.trained])
    accepted = [
        row["image"].startswith(row["predicted"])
        for row in rows_of(ok("predict", "--cur", doubted))
        if row["image"] not in trained and float(row["confidence"]) >= found["threshold"]
    ]
    assert (found["n"], found["accepted"]) == (48, len(accepted))
    assert found["precision"] == np.mean(accepted) >= 0.5
    assert "No confidence gives a precision of 100%" in ok(*job[:3], job[-1], "1")
    assert "such as 0.9 or 90%" in cli(*job, "high").stderr
