"""The report, and the figures and tables that come out beside it."""

import base64
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import CLASSES, answers_for, cli, labels_of, ok, refused, rows_of
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from lftl import rounds
from lftl.classes import change_classes
from lftl.evaluation.metrics import measure
from lftl.evaluation.suspects import suspect_labels
from lftl.porting import export_model
from lftl.report import write_report
from lftl.store.checkpoint_file import load_checkpoint

QUICK = {"depth": "head", "guide": "none"}


def text_of(path):
    return " ".join(re.sub(r"<[^>]*>", " ", path.read_text()).split())


@pytest.fixture(scope="module")
def mislabelled(r0, source_images):
    """Of 30 labels, one pick and one of the audit are wrong."""
    images = rounds.score(r0, pool=source_images, budget=15, audit=15, **QUICK).images
    labels, wrong = answers_for(images), [images[10], images[-1]]
    labels |= {image: CLASSES[CLASSES.index(labels[image]) - 1] for image in wrong}
    return rounds.adapt(r0, labels, pool=source_images, **QUICK), wrong


def test_the_report_leads_with_the_audit_and_shows_its_errors(mislabelled, tmp_path):
    checkpoint, wrong = mislabelled
    write_report(checkpoint, tmp_path / "r.html")
    text, audit = text_of(tmp_path / "r.html"), rounds.evaluate(checkpoint)
    assert f"right on {audit.accuracy:.0%} of 15 audit images" in text
    assert (
        f"{labels_of(checkpoint)[wrong[1]]}, taken for {wrong[1].split('/')[0]} {wrong[1]}" in text
    )
    assert (tmp_path / "r.html").read_text().count("image/svg") == 3
    assert text.count("(audit)") == 15


@pytest.mark.parametrize("has_teacher", [True, False])
def test_wrong_labels_head_the_suspects(mislabelled, has_teacher):
    checkpoint, wrong = mislabelled
    outputs = checkpoint.pool
    if not has_teacher:
        outputs = replace(outputs, embedding=None, source_logits=None, renormalised_logits=None)
        checkpoint = replace(checkpoint, pool=outputs)
    found = {
        checkpoint.labels.ids[s.entry]: CLASSES[s.alternative]
        for s in suspect_labels(checkpoint)[:4]
    }
    assert answers_for(wrong).items() <= found.items()


def test_a_small_pool_is_said_to_be_unchecked(r0, pool, tmp_path):
    small = rounds.adapt(r0, pool=sorted(pool.glob("*/*"))[:5], **QUICK)
    write_report(small, tmp_path / "r.html")
    assert "too small to check" in text_of(tmp_path / "r.html")
    assert "Accuracy is unknown" in text_of(tmp_path / "r.html")


def test_labelled_data_leaves_out_queried_images_and_keeps_the_audit(
    mislabelled, source_images, pool, tmp_path
):
    for data, count in ((source_images, 105), (pool, 60)):
        write_report(mislabelled[0], tmp_path / "r.html", data, force=True)
        text, result = text_of(tmp_path / "r.html"), rounds.evaluate(mislabelled[0], data)
        assert f"right on {result.accuracy_unqueried:.0%} of {count} unqueried images" in text
        assert text.count("taken for") > round(count * (1 - result.accuracy_unqueried)) - 1
        assert "Audit:" in text


def test_a_moved_pool_is_reported_and_can_be_named(r0, own_pool, tmp_path):
    labels = answers_for(rounds.score(r0, pool=own_pool, budget=4).images)
    rounds.adapt(r0, labels, tmp_path / "r1", pool=own_pool, **QUICK)
    moved = shutil.move(own_pool, tmp_path / "moved")
    report = ("report", "--cur", tmp_path / "r1", "--out", tmp_path / "r.html", "--force")
    assert "pictures are missing" in cli(*report).stderr
    (moved / next(iter(labels))).unlink()
    ok(*report, "--pool", moved)
    assert (tmp_path / "r.html").read_text().count("image/jpeg") >= 3
    assert "3 of them are answered" in text_of(tmp_path / "r.html")


@pytest.mark.filterwarnings("error:Glyph")
def test_figures_keep_any_script_as_text(r1, tmp_path):
    names = dict(zip(CLASSES, ["横线", "十字", "圆盘"], strict=True))
    write_report(change_classes(r1, rename=names), tmp_path / "r.html")
    drawings = re.findall(r"svg\+xml;base64,([^\"]*)", (tmp_path / "r.html").read_text())
    assert re.search("横线|十字|圆盘", base64.b64decode(drawings[-1]).decode())


def test_precision_recall_and_confusion_are_scikit_learns():
    rng = np.random.default_rng(0)
    truth, predicted, names = rng.integers(0, 4, 90), rng.integers(1, 5, 90), list("abcde")
    result = measure(predicted, truth, np.zeros(90, bool), names)
    expected = precision_recall_fscore_support(truth, predicted, zero_division=0)[:3]
    found = [list(column.values()) for column in (result.precision, result.recall, result.f1)]
    assert np.allclose(found, expected)
    counts = [[result.confusion.get(true, {}).get(guess, 0) for guess in names] for true in names]
    assert counts == confusion_matrix(truth, predicted).tolist()


def test_evaluate_prints_the_confusion(r1, pool):
    confusion = json.loads(ok("evaluate", "--cur", r1, "--data", pool, "--json"))["confusion"]
    assert [sum(row.values()) for row in confusion.values()] == [20] * 3


def test_predict_gives_the_runners_up(r1):
    rows, firsts = (rows_of(ok("predict", "--cur", r1, "--top", top)) for top in (3, 1))
    for row, first in zip(rows, firsts, strict=True):
        assert first.items() <= row.items()
        assert sorted(row[f"predicted{rank}"] for rank in ("", "_2", "_3")) == CLASSES
        confidences = [float(row[f"confidence{rank}"]) for rank in ("", "_2", "_3")]
        assert confidences == sorted(confidences, reverse=True)
        assert sum(confidences) == pytest.approx(1, abs=1e-4)
    assert "3 classes" in refused("predict", "--cur", r1, "--top", 4)


def test_the_pools_labels_keep_every_answer(mislabelled, r1, tmp_path):
    given = labels_of(mislabelled[0])
    free = [name for name in mislabelled[0].pool.ids if name not in given]
    given |= (more := {free[0]: "(other)", free[1]: "(skip)"})
    export_model(rounds.adapt(mislabelled[0], more), "labels", tmp_path / "a.csv")
    rows = rows_of((tmp_path / "a.csv").read_text())
    assert {row["image"]: row["label"] for row in rows if row["source"] == "human"} == given
    guesses = [row["image"].startswith(row["label"]) for row in rows if row["source"] == "model"]
    assert (len(guesses), np.mean(guesses) > 0.8) == (88, True)
    ok("export", "--cur", r1, "--format", "labels", "--out", tmp_path / "b.csv")
    assert len(rows_of((tmp_path / "b.csv").read_text())) == len(load_checkpoint(r1).pool.ids)
