"""The round loop as a whole."""

import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import (
    CLASSES,
    answers_for,
    changed_parameters,
    fill_in,
    ok,
    python,
    refused,
    rows_of,
    same_weights,
)

from lftl import LftlError, cas_scores, rounds
from lftl.config.recipe_files import built_in_recipes, load_recipe
from lftl.data.pool import open_pool
from lftl.loop.outputs import outputs_on
from lftl.simulation import simulate
from lftl.store.checkpoint_file import load_checkpoint
from lftl.store.hdf5 import loaded
from lftl.training import passes as passes_module


def test_source_model_learns(r0, source_images):
    report = json.loads(ok("evaluate", "--cur", r0, "--data", source_images, "--json"))
    assert report["accuracy"] > 0.9
    assert (report["n"], list(report["per_class"])) == (120, CLASSES)


def test_adapting_helps(r0, pool):
    results = list(simulate(r0, pool, total_budget=12, rounds=2, pool_passes=16))
    before, after = results[0].evaluation, results[-1].evaluation
    assert after.accuracy_unqueried > max(before.accuracy, 0.8)


@pytest.mark.parametrize("recipe", ["short", "default"])
def test_shell_loop_equals_run(r0, pool, tmp_path, recipe, guide, cold_cache):
    def lftl(*arguments):
        return python(
            "-m", "lftl_cli", *arguments, env=os.environ | {"LFTL_CACHE": str(tmp_path / "c")}
        )

    start = ("--cur", r0, "--pool", pool, "--recipe", recipe, "--set", "steps=4", "--guide", guide)
    ok("run", *start, "--budget", 10, "--rounds", 2, "--out", tmp_path / "run")
    first = fill_in(lftl("score", *start, "--budget", 5), tmp_path / "1.csv")
    lftl("adapt", *start, "--labels", first, "--out", tmp_path / "r1")
    second = fill_in(lftl("score", "--prev", r0, "--cur", tmp_path / "r1"), tmp_path / "2.csv")
    lftl("adapt", "--cur", tmp_path / "r1", "--labels", second, "--out", tmp_path / "r2")
    by_hand, by_run = load_checkpoint(tmp_path / "r2"), load_checkpoint(tmp_path / "run/ckpt_r2")
    assert by_hand.labels.ids == by_run.labels.ids
    assert same_weights(by_hand, by_run)
    assert np.array_equal(by_hand.anchors.features, by_run.anchors.features)


@pytest.mark.parametrize("recipe", ["short", "default"])
def test_hiding_class_folders_changes_no_pick(r0, pool, tmp_path, recipe, guide, cold_cache):
    files = list(pool.glob("*/*.png"))
    (flat := tmp_path / "flat").mkdir()
    for file in files:
        shutil.copy(file, flat)
    truth = {file.name: file.parent.name for file in files}

    def loop(folder):
        checkpoint, picks = r0, []
        for _ in range(3):
            options = {"pool": folder, "recipe": recipe, "steps": 4, "guide": guide}
            images = rounds.score(checkpoint, budget=4, **options).images
            names = [image.split("/")[-1] for image in images]
            labels = {image: truth[name] for image, name in zip(images, names, strict=True)}
            checkpoint = rounds.adapt(checkpoint, labels, **options)
            picks += names
        shutil.rmtree(cold_cache)
        return picks, checkpoint.model.id

    assert loop(pool) == loop(flat)


@pytest.mark.parametrize("recipe", ["short", "default"])
def test_scoring_stored_outputs_needs_no_torch_and_no_cache(
    r1, tmp_path, cold_cache, recipe, guide
):
    labels, r2 = answers_for(rounds.score(r1, budget=4).images), tmp_path / "r2"
    rounds.adapt(r1, labels, r2, recipe=recipe, guide=guide, steps=2)
    shutil.rmtree(cold_cache)
    code = (
        "import sys, lftl; from lftl_cli.main import main;"
        f"main(['score', '--prev', {str(r1)!r}, '--cur', {str(r2)!r}], standalone_mode=False);"
        "assert not {'torch', 'modAL', 'sklearn'} & set(sys.modules);"
        "import lftl.modal; assert not {'torch', 'modAL'} & set(sys.modules)"
    )
    rows = rows_of(python("-c", code))
    assert len(rows) == 4  # the last round's batch size
    assert list(rows[0]) == ["image", "score", "predicted", "label", "ticket"]


def test_score_is_cas_on_the_unlabelled_images(paper_r0, paper_r1, paper_r2):
    cur, prev = load_checkpoint(paper_r2), load_checkpoint(paper_r1)
    free = [row for row, name in enumerate(cur.pool.ids) if name not in cur.labels.ids]
    expected = cas_scores(loaded(cur.pool.logits)[free], loaded(prev.pool.logits)[free])
    batch = rounds.score(paper_r2, budget=50)
    assert batch.scores == sorted(expected.tolist())
    assert set(batch.images) == {cur.pool.ids[row] for row in free}
    assert rounds.score(paper_r2, prev=paper_r1, budget=50) == batch
    assert rounds.score(paper_r2, prev=paper_r0, budget=50).scores != batch.scores


def test_npy_logits(tmp_path):
    np.save(tmp_path / "a.npy", [[0, 5.0], [1, 0], [0, 1.02]])
    np.save(tmp_path / "b.npy", [[0, 5.0], [1, 0], [0, 9]])
    options = ("--cur", tmp_path / "a.npy", "--budget", 2, "--set", "lam=0")
    assert [row["image"] for row in rows_of(ok("score", *options))] == ["1", "2"]
    contrasted = rows_of(ok("score", *options, "--prev", tmp_path / "b.npy"))
    assert [(row["image"], row["predicted"]) for row in contrasted] == [("2", "1"), ("1", "0")]


def test_bank_is_carried_through_checkpoints(paper_r1):
    before = load_checkpoint(paper_r1).anchors
    new = answers_for(rounds.score(paper_r1, budget=2).images)
    after = rounds.adapt(paper_r1, new, bank_momentum=0).anchors
    for name, feature in zip(after.ids, after.features, strict=True):
        assert np.array_equal(
            feature, 0 * feature if name in new else before.features[before.ids.index(name)]
        )
    assert len(after.ids) == 8
    assert np.abs(before.features).sum(axis=1).all()


@pytest.mark.parametrize("recipe", ["office31", "visda-c", "short", "default"])
@pytest.mark.parametrize(("images", "labels"), [(1, 0), (1, 1), (2, 1), (9, 1), (9, 0), (3, 3)])
def test_tiny_batches_do_not_crash_batch_norm(r0, pool, tmp_path, recipe, images, labels, guide):
    files = sorted(pool.glob("bar/*"))[:images]
    for file in files:
        shutil.copy(file, tmp_path)
    answers = {file.name: "bar" for file in files[:labels]}
    adapted = rounds.adapt(
        r0, answers, pool=tmp_path, recipe=recipe, epochs=1, batch_size=2, guide=guide
    )
    assert np.isfinite(adapted.pool.logits).all()
    assert len(adapted.anchors.ids) == labels


@pytest.mark.parametrize("recipe", built_in_recipes())
def test_every_recipe_learns_its_labels(r0, pool, source_images, recipe):
    labels = answers_for(
        f"{file.parent.name}/{file.name}" for file in sorted(pool.glob("*/*"))[::2]
    )
    small = {"schedule": "steps", "steps": 16, "epochs": 2, "batch_size": 8, "guide": "none"}
    small |= {"source_data": source_images} if recipe == "s-lftl" else {}
    small |= {"head_epochs": 0} if load_recipe(recipe).has_teacher else {}  # or it learns them all
    options = {"pool": pool, "recipe": recipe, "depth": "backbone", **small}
    idle, trained = (rounds.adapt(r0, labels, **options, **rate) for rate in ({"lr": 0}, {}))
    assert any(name.startswith("backbone") for name in changed_parameters(idle, trained))
    assert log_loss(trained, labels) < 0.9 * log_loss(idle, labels)


def log_loss(checkpoint, labels):
    rows = [checkpoint.pool.ids.index(image) for image in labels]
    classes = torch.tensor([CLASSES.index(name) for name in labels.values()])
    return torch.nn.functional.cross_entropy(torch.tensor(checkpoint.pool.logits[rows]), classes)


def test_shot_keeps_the_classifier(r1):
    adapted = rounds.adapt(r1, recipe="shot", steps=2)
    before = loaded(load_checkpoint(r1).model.weights)
    for name in ("classifier.weight_v", "classifier.weight_g", "classifier.bias"):
        assert np.array_equal(adapted.model.weights[name], before[name])


def test_source_images_count_but_never_those_in_the_pool(r1, pool, source_images):
    options = {"recipe": "s-lftl", "steps": 2}
    once, twice = (
        rounds.adapt(r1, source_data=source_images, beta_source=w, **options) for w in (1, 2)
    )
    assert not same_weights(once, twice)
    with pytest.raises(LftlError, match="outside the pool"):
        rounds.adapt(r1, source_data=pool, **options)


def test_one_model_passes_over_one_pool_once(r0, pool, cold_cache, monkeypatch):
    passes, real = [], passes_module.pool_pass
    monkeypatch.setattr(passes_module, "pool_pass", lambda *a: passes.append(1) or real(*a))
    batch = rounds.score(r0, pool=pool, budget=3)
    rounds.evaluate(r0, pool)
    adapted = rounds.adapt(r0, answers_for(batch.images), pool=pool, depth="head")
    rounds.evaluate(adapted)
    rounds.score(adapted, prev=r0)
    assert len(passes) == 1


def test_stored_outputs_are_the_saved_models(r2, pool, cold_cache):
    checkpoint = load_checkpoint(r2)
    fresh = outputs_on(replace(checkpoint, pool=None), open_pool(pool), checkpoint.recipe, "auto")
    assert np.allclose(fresh.logits, loaded(checkpoint.pool.logits), atol=0.15)


def test_results_do_not_depend_on_room_in_the_cache(
    paper_r0, paper_r1, pool, cold_cache, monkeypatch
):
    monkeypatch.setenv("LFTL_CACHE_GB", "0")
    labels = answers_for(load_checkpoint(paper_r1).labels.ids)
    adapted = rounds.adapt(paper_r0, labels, pool=pool)
    assert np.allclose(adapted.pool.logits, loaded(load_checkpoint(paper_r1).pool.logits), atol=0.1)
    assert not list(cold_cache.rglob("*.lftl-rows"))


def test_resumed_run_equals_an_unbroken_one(r0, pool, tmp_path):
    run = ("run", "--cur", r0, "--pool", pool, "--budget", "15%", "--rounds", 3, "--out", tmp_path)
    whole = json.loads(ok(*run, "--json"))["rounds"]
    last, written = load_checkpoint(tmp_path / "ckpt_r3").model.id, (tmp_path / "ckpt_r1").stat()
    (tmp_path / "ckpt_r3").unlink()
    resumed = json.loads(ok(*run, "--json"))["rounds"]
    assert [entry["labels"] for entry in whole] == [0, 3, 6, 9]
    assert [e | {"seconds": 0} for e in whole] == [e | {"seconds": 0} for e in resumed]
    assert load_checkpoint(tmp_path / "ckpt_r3").model.id == last
    assert (tmp_path / "ckpt_r1").stat().st_mtime_ns == written.st_mtime_ns
    assert "another seed" in refused(*run, "--seed", 5)


def test_comparison(paper_r0, pool, tmp_path):
    start = (
        "run",
        "--cur",
        paper_r0,
        "--pool",
        pool,
        "--budget",
        4,
        "--rounds",
        1,
        "--out",
        tmp_path,
    )
    compare = (*start, "--strategy", "cas,random", "--seed", 0, "--seed", 1)
    report = json.loads(ok(*compare, "--json"))
    finals = [run["rounds"][1]["accuracy"] for run in report["runs"] if run["name"] == "random"]
    assert report["summary"]["random"][1]["accuracy"] == pytest.approx(np.mean(finals))
    assert report["summary"]["random"][1]["accuracy_std"] == pytest.approx(np.std(finals, ddof=1))
    assert len({load_checkpoint(path).model.id for path in tmp_path.glob("*/seed*/ckpt_r1")}) == 4
    assert (tmp_path / "comparison.png").read_bytes().startswith(b"\x89PNG")
    assert "±" in ok(*compare)


def test_unqueried_accuracy_leaves_out_labelled_images(r2):
    checkpoint = load_checkpoint(r2)
    predicted = loaded(checkpoint.pool.logits).argmax(axis=1)
    right = {
        i: i.startswith(CLASSES[c]) for i, c in zip(checkpoint.pool.ids, predicted, strict=True)
    }
    result = rounds.evaluate(r2)
    assert result.accuracy == pytest.approx(np.mean(list(right.values())))
    rest = [correct for name, correct in right.items() if name not in checkpoint.labels.ids]
    assert result.accuracy_unqueried == pytest.approx(np.mean(rest))


def test_the_callers_random_state_is_left_alone(r1):
    state = torch.get_rng_state()
    rounds.adapt(r1)
    assert torch.equal(state, torch.get_rng_state())


def test_a_round_that_fits_only_the_head_needs_no_torch(r1, tmp_path):
    fill_in(ok("score", "--cur", r1, "--budget", 4), tmp_path / "labels.csv")
    arguments = ["adapt", "--cur", r1, "--labels", tmp_path / "labels.csv", "--set", "depth=head"]
    code = (
        "import sys; from lftl_cli.main import main; main(sys.argv[1:], standalone_mode=False);"
        "assert 'torch' not in sys.modules"
    )
    python("-c", code, *arguments, "--out", tmp_path / "r2")
    adapted = load_checkpoint(tmp_path / "r2")
    anew = rounds.predict(replace(adapted, pool=None), adapted.pool.root)
    assert [row[2] for row in anew] == pytest.approx(
        [r[2] for r in rounds.predict(adapted)], abs=1e-4
    )
    assert adapted.history[-1].labels == 10
