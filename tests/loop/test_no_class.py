"""Pictures for which the answer is `(other)` or `(skip)`."""

import json
import shutil

import numpy as np
import pytest
from helpers import answers_for, draw_junk, draw_shapes, labels_of, ok, rows_of, same_weights
from modAL.models import ActiveLearner
from safetensors import safe_open
from sklearn.metrics import roc_auc_score

from lftl import LftlError, rounds
from lftl.evaluation.metrics import rejection
from lftl.loop import adapting
from lftl.modal import Sampling, VPAClassifier
from lftl.store.checkpoint import OTHER, SKIP
from lftl.store.checkpoint_file import load_checkpoint
from lftl.store.hdf5 import loaded
from lftl.training.targets import REJECTED, Targets

PAINT = (160, 60, 220), (90, 140, 60)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`pool` and `unseen`, of which a third is junk."""
    folder = tmp_path_factory.mktemp("junk")
    for seed, name in enumerate(("pool", "unseen"), 5):
        draw_junk(draw_shapes(folder / name, 30, seed, *PAINT) / OTHER, 45, seed)
    return folder


@pytest.fixture(scope="module")
def adapted(r0, folder):
    job = ("--cur", r0, "--pool", folder / "pool", "--budget", 20, "--rounds", 2)
    ok("run", *job, "--set", "pool_passes=12", "--out", folder)  # as 4 would be under 40 steps
    return folder / "ckpt_r2"


def first_of(pool, names, count):
    return [
        f"{name}/{file.name}" for name in names for file in sorted((pool / name).iterdir())[:count]
    ]


def trained_data(monkeypatch, *arguments, **options):
    seen, real = [], adapting._trained
    monkeypatch.setattr(adapting, "_trained", lambda *job: seen.append(job[2].data) or real(*job))
    rounds.adapt(*arguments, **options)
    return seen[0]


def test_the_model_learns_to_be_unsure_of_unseen_junk(adapted, tmp_path):
    # So many that the shares below are known to about a point.
    draw_junk(draw_shapes(tmp_path / "unseen", 200, 6, *PAINT) / OTHER, 300, 6)
    result = rounds.evaluate(adapted, tmp_path / "unseen")
    assert (result.n, result.rejection.n) == (600, 300)
    assert result.accuracy > 0.9
    assert result.rejection.auroc > 0.95
    assert result.rejection.other_rejected > 0.8
    assert result.rejection.known_rejected < 0.1


def test_the_threshold_reaches_predictions_status_and_the_export(adapted, folder, tmp_path):
    threshold = load_checkpoint(adapted).reject_below
    rows = rows_of(ok("predict", "--cur", adapted, "--data", folder / "unseen"))
    assert list(rows[0]) == ["image", "predicted", "confidence", "rejected"]
    assert all(
        (row["rejected"] == "true") == (float(row["confidence"]) < threshold) for row in rows
    )
    status = json.loads(ok("status", adapted, "--json"))
    assert status["reject_below"] == threshold
    assert status["other_share"] == pytest.approx(1 / 3, abs=0.05)
    assert "of the pool belongs to no class" in ok("status", adapted)
    ok("export", "--cur", adapted, "--format", "safetensors", "--out", tmp_path / "m")
    with safe_open(tmp_path / "m", "pt") as file:
        assert json.loads(file.metadata()["reject_below"]) == threshold
    ok("report", "--cur", adapted, "--data", folder / "pool", "--out", tmp_path / "report.html")
    assert "means that no class fits" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("strategy", ["coverage", "cas", "margin"])
def test_picks_pass_over_junk(adapted, strategy):
    images = rounds.score(adapted, budget=20, strategy=strategy).images
    assert sum(image.startswith(OTHER) for image in images) <= 2


def test_junk_is_never_taught_as_a_class(r0, folder, monkeypatch):
    pool = folder / "pool"
    labels = answers_for(first_of(pool, ["bar", "cross", "disc", OTHER], 3))
    data = trained_data(monkeypatch, r0, labels, pool=pool, depth="head")
    is_junk = np.array([image.startswith(OTHER) for image in data.pool.ids])
    is_even = np.ptp(data.guidance.targets.outputs, axis=1) == 0
    assert is_even[is_junk].mean() > 0.9
    assert is_even[~is_junk].mean() < 0.05


def test_the_papers_recipe_leaves_junk_out(paper_r0, folder, monkeypatch):
    pool = folder / "pool"
    labels = answers_for(first_of(pool, ["bar", "cross", "disc", OTHER], 3))
    data = trained_data(monkeypatch, paper_r0, labels, pool=pool)
    left_out = [data.pool.ids[row].startswith(OTHER) for row in data.held_out]
    assert sum(left_out) > 35
    assert np.mean(left_out) > 0.85


@pytest.mark.parametrize("start", ["r0", "paper_r0"])
def test_a_skipped_picture_and_its_copy_are_not_trained_on(start, own_pool, request, monkeypatch):
    skipped, *others = first_of(own_pool, ["bar", "disc"], 2)
    shutil.copy(own_pool / skipped, own_pool / "copy.png")
    labels = answers_for(others) | {skipped: "Skip"}
    data = trained_data(monkeypatch, request.getfixturevalue(start), labels, pool=own_pool)
    assert {data.pool.ids[row] for row in data.held_out} == {skipped, "copy.png"}


def test_other_corrects_a_class_and_a_skip_corrects_nothing(r1):
    first, second = list(labels_of(load_checkpoint(r1)))[:2]
    adapted = rounds.adapt(r1, {first: "Other", second: OTHER}, depth="head")
    again = rounds.adapt(adapted, {first: SKIP, second: "disc"}, depth="head")
    assert (labels_of(again)[first], labels_of(again)[second]) == (OTHER, "disc")
    assert first not in again.anchors.ids


def test_one_stray_other_in_a_clean_pool_stays_alone(r1):
    adapted = rounds.adapt(r1, {rounds.score(r1).images[0]: OTHER})
    assert np.count_nonzero(loaded(adapted.pool.other) > 0.5) <= 3


def test_answers_that_are_all_other_leave_the_rest_of_the_pool_its_classes(r0, folder):
    labels = answers_for(first_of(folder / "pool", [OTHER], 4))
    outputs = rounds.adapt(r0, labels, pool=folder / "pool", depth="head").pool
    is_junk = np.array([image.startswith(OTHER) for image in outputs.ids])
    assert np.mean((outputs.other > 0.5) == is_junk) > 0.9


def test_a_pool_with_nothing_to_train_on(r0, paper_r0, tmp_path):
    names = [file.name for file in draw_junk(tmp_path / "junk", 3, 0).iterdir()]
    adapted = rounds.adapt(r0, dict.fromkeys(names, OTHER), pool=tmp_path / "junk")
    assert same_weights(adapted, load_checkpoint(r0))
    with pytest.raises(LftlError, match="No image is left"):
        rounds.adapt(paper_r0, dict.fromkeys(names, SKIP), pool=tmp_path / "junk")


def test_modal_teaches_other(r0, folder):
    learner = ActiveLearner(VPAClassifier(r0, folder / "pool"), Sampling("coverage"))
    assert learner.estimator.reject_below_ is None
    images = first_of(folder / "pool", ["bar", "cross", "disc", OTHER], 3)
    learner.teach(np.array(images), np.array(list(answers_for(images).values())))
    unseen = sorted((folder / "unseen").glob("*/*"))
    assert learner.score(unseen, [file.parent.name for file in unseen]) > 0.85


def test_auroc_is_scikit_learns():
    rng = np.random.default_rng(0)
    known = rng.random(200) < 0.7
    confidence = (rng.random(200) + 0.3 * known).round(1)
    assert rejection(confidence, known, None).auroc == pytest.approx(
        roc_auc_score(known, confidence)
    )


def test_the_threshold_lies_in_the_gap():
    logits = np.log([[0.9, 0.1], [0.2, 0.8], [0.6, 0.4], [0.45, 0.55]])
    targets = Targets.of_labels(np.array([0, 1, -2, -2]), 2)
    assert targets.best_threshold(logits) == pytest.approx(0.7)
    assert targets.best_decisions(logits).tolist() == [0, 1, REJECTED, REJECTED]
    assert targets.shortfall(logits.argmax(axis=1)) == 0.5
