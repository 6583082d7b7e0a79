"""Did it help: the audit, status and the report."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import CLASSES, answers_for, cli, ok, same_weights
from PIL import Image
from scipy.stats import binomtest

from lftl import rounds
from lftl.evaluation.audit import Change, mcnemar
from lftl.evaluation.metrics import wilson_interval
from lftl.loop.scoring import candidates_at
from lftl.store.checkpoint_file import load_checkpoint
from lftl.training import student
from lftl.training.head import fit_head
from lftl.training.inputs import ImageInputs


@pytest.fixture
def audited(r0, pool, tmp_path, cold_cache):
    batch = rounds.score(r0, pool=pool, budget=12, audit=20)
    rounds.adapt(r0, answers_for(batch.images), tmp_path / "r1", pool=pool)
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
    r1, _, sample = audited
    labels = answers_for(set(load_checkpoint(r1).pool.ids) - set(sample))
    wrong = {image: CLASSES[CLASSES.index(name) - 1] for image, name in labels.items()}
    (tmp_path / "l.csv").write_text("image,label\n" + "\n".join(map(",".join, wrong.items())))
    result = cli(
        "adapt",
        "--cur",
        r1,
        "--labels",
        tmp_path / "l.csv",
        "--out",
        tmp_path / "r2",
        "--recipe",
        "ablation-ease",
    )
    assert f"worse. To go back, continue from {r1}" in result.stderr


def test_audit_images_cover_nothing(r0, pool):
    images = rounds.score(r0, pool=pool, budget=3, audit=9).images
    adapted = rounds.adapt(r0, answers_for(images), pool=pool)
    candidates = candidates_at(np.arange(5), adapted, adapted.pool, None, adapted.recipe, "cpu")
    assert len(candidates.neighbourhood().labelled_points) == 3


@pytest.fixture
def bursts(pool, tmp_path):
    """Four nearly equal frames of each picture."""
    for file in pool.glob("*/*"):
        (folder := tmp_path / "bursts" / file.parent.name).mkdir(parents=True, exist_ok=True)
        for frame in range(4):
            pixels = np.array(Image.open(file))
            pixels[0, frame] ^= 1
            Image.fromarray(pixels).save(folder / f"{file.stem}-{frame}.png")
    return tmp_path / "bursts"


def burst_of(image):
    return image.partition("-")[0]


@pytest.mark.parametrize("recipe", ["short", "default"])
def test_no_frame_of_an_audited_burst_is_trained_on_or_picked(r0, bursts, monkeypatch, recipe):
    def noted_batch(inputs, rows, rng=None):
        trained.update(inputs.pixels.pool.ids[row] for row in rows if rng is not None)
        return real_batch(inputs, rows, rng)

    trained, real_batch, heads = set(), ImageInputs.batch, []
    monkeypatch.setattr(ImageInputs, "batch", noted_batch)
    monkeypatch.setattr(student, "fit_head", lambda *a: heads.append(a[0]) or fit_head(*a))
    options = {"pool": bursts, "recipe": recipe, "guide": "none", "depth": "backbone", "steps": 20}
    images = rounds.score(r0, budget=10, audit=5, **options).images
    adapted, audited = (
        rounds.adapt(r0, answers_for(images), **options),
        set(map(burst_of, images[10:])),
    )
    trained.update(
        i for head in heads for i, w in zip(adapted.pool.ids, head.weights, strict=True) if w
    )
    assert len(trained) > 120
    assert not audited & set(map(burst_of, [*trained, *rounds.score(adapted, budget=40).images]))
    assert rounds.evaluate(adapted).exposed == 0


def test_an_audit_drawn_after_training_says_what_was_seen(r0, bursts, monkeypatch):
    monkeypatch.setattr(student.Student, "_backbone_has_helped", lambda *_: True)
    for cosine, exposed in ((1, 0), (0.97, 2)):
        deep = rounds.adapt(r0, pool=bursts, depth="backbone", steps=2, twin_cosine=cosine, folds=3)
        assert deep.deep
        batch = rounds.score(deep, budget=1, audit=2)
        result = rounds.evaluate(rounds.adapt(deep, answers_for(batch.images), depth="head"))
        assert result.exposed == exposed
        assert ("have been trained on" in str(result)) == bool(exposed)


def test_final_trains_on_the_audit_and_keeps_the_last_fair_figures(audited, tmp_path):
    r1, before = audited[0], rounds.evaluate(audited[0])
    result = cli("adapt", "--cur", r1, "--final", "--out", tmp_path / "r2")
    assert "32 labels" in result.stderr
    assert "trained on the audit, so these are round 1's figures" in result.stderr
    later = rounds.adapt(tmp_path / "r2", answers_for(audited[2]))
    assert later.history[-1].labels == 32
    assert rounds.evaluate(later) == replace(before, final=True)
    ok("report", "--cur", tmp_path / "r2", "--out", tmp_path / "report.html")


def test_a_changed_pool_is_mentioned(r0, own_pool, source_images):
    images = rounds.score(r0, pool=own_pool, budget=2, audit=5).images
    first = rounds.adapt(r0, answers_for(images), pool=own_pool)
    (own_pool / images[-1]).unlink()
    shutil.copytree(source_images / "bar", own_pool / "more")
    assert "changed" not in str(rounds.evaluate(first))
    assert "40 images have come since it was drawn, and 1 of" in str(
        rounds.evaluate(rounds.adapt(first))
    )


def test_going_back_is_rarely_advised_without_a_change():
    """With 30 images, of which a fifth flip at random."""
    flips = np.random.default_rng(0).multinomial(30, [0.1, 0.1, 0.8], 2000)[:, :2].tolist()
    verdicts = [Change(1, 30, 0.8, *flip, mcnemar(*flip)).verdict for flip in flips]
    assert verdicts.count("worse") / len(verdicts) < 0.025 < verdicts.count("possibly worse") / 2000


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
