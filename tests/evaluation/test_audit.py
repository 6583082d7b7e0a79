"""Did it help: the audit, status and the report."""

import json

import pytest
from helpers import CLASSES, answers_for, cli, ok, same_weights
from scipy.stats import binomtest

from lftl import rounds
from lftl.evaluation.audit import mcnemar, wilson_interval
from lftl.store.checkpoint_file import load_checkpoint


@pytest.fixture
def audited(r0, pool, tmp_path, cold_cache):
    batch = rounds.score(r0, pool=pool, budget=12, audit=20)
    rounds.adapt(r0, answers_for(batch.images), tmp_path / "r1", pool=pool, steps=30, frozen=0)
    return tmp_path / "r1", batch.images[:12], batch.images[12:]


@pytest.mark.parametrize(("right", "total"), [(0, 5), (17, 20), (20, 20), (700, 1500)])
def test_statistics_match_scipy(right, total):
    reference = binomtest(right, total)
    assert wilson_interval(right, total) == pytest.approx(
        reference.proportion_ci(method="wilson"), abs=1e-6
    )
    assert mcnemar(right, total - right) == pytest.approx(reference.pvalue)


@pytest.mark.parametrize("recipe", ["short", "default"])
def test_audit_labels_are_never_trained_on(r0, pool, cold_cache, recipe):
    options = {"pool": pool, "recipe": recipe, "guide": "none", "steps": 2}
    images = rounds.score(r0, budget=4, audit=10, **options).images
    true, false = (
        rounds.adapt(rounds.adapt(r0, labels, **options), labels)
        for labels in (
            answers_for(images),
            answers_for(images[:4]) | dict.fromkeys(images[4:], "bar"),
        )
    )
    assert same_weights(true, false)
    assert rounds.score(true) == rounds.score(false)
    assert len(rounds.score(true).images) == 4


def test_evaluate_compares_on_the_audit(audited, r0, pool):
    r1, _, sample = audited
    before, after = ({i: i.startswith(c) for i, c, _ in rounds.predict(m, pool)} for m in (r0, r1))
    report = json.loads(ok("evaluate", "--cur", r1, "--json"))
    assert (report["n"], report["accuracy"]) == (20, sum(after[i] for i in sample) / 20)
    assert report["interval"][0] < report["accuracy"] <= report["interval"][1]
    assert report["versus_source"]["fixed"] == sum(after[i] and not before[i] for i in sample)
    assert report["versus_source"]["broken"] == sum(before[i] and not after[i] for i in sample)
    assert "Against the source model" in ok("evaluate", "--cur", r1)


def test_adapt_says_when_a_round_did_harm(audited, tmp_path):
    r1, picks, _ = audited
    wrong = {image: CLASSES[CLASSES.index(name) - 1] for image, name in answers_for(picks).items()}
    (tmp_path / "l.csv").write_text("image,label\n" + "\n".join(map(",".join, wrong.items())))
    result = cli(
        "adapt",
        "--cur",
        r1,
        "--labels",
        tmp_path / "l.csv",
        "--out",
        tmp_path / "r2",
        "--set",
        "beta_ent=0",
    )
    assert f"worse. To go back, continue from {r1}" in result.stderr


def test_status(r0, r2):
    status, checkpoint = json.loads(ok("status", r2, "--json")), load_checkpoint(r2)
    labelled = [name.split("/")[0] for name in checkpoint.labels.ids]
    assert status["labels_by_class"] == {name: labelled.count(name) for name in set(labelled)}
    assert set(status["unseen_classes"]) == set(CLASSES) - set(labelled)
    changed = checkpoint.pool.logits.read().argmax(
        1
    ) != checkpoint.pool.parent_logits.read().argmax(1)
    assert status["history"][-1]["changed"] == changed.sum()
    assert f"Next: lftl score --cur {r2}" in ok("status", r2)
    assert "--pool" in ok("status", r0)


def test_report_has_every_part_and_finds_a_wrong_label(audited, source_images, r0, tmp_path):
    ok("report", "--cur", audited[0], "--out", tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text()
    assert (page.count("data:image/png"), page.count("(audit)")) == (3, 20)

    discs = [f"disc/{file.name}" for file in sorted((source_images / "disc").iterdir())[:4]]
    labels = answers_for(discs) | {discs[0]: "bar"}
    rounds.adapt(r0, labels, tmp_path / "w", pool=source_images, recipe="default", guide="none")
    ok("report", "--cur", tmp_path / "w", "--out", tmp_path / "b.html", "--data", source_images)
    page = (tmp_path / "b.html").read_text()
    assert f"bar, or disc?</b><br>{discs[0]}" in page
    assert page.count(", or ") == 1
