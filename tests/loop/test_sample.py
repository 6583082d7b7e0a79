"""Pools that are larger than the teacher's sample."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import answers_for, draw_junk, draw_shapes, ok, rows_of

from lftl import rounds
from lftl.classes import change_classes
from lftl.data.pool import open_pool
from lftl.loop import outputs
from lftl.loop.session import Session
from lftl.modal import Sampling, VPAClassifier
from lftl.status import status_of
from lftl.store import hdf5
from lftl.store.checkpoint import Checkpoint
from lftl.store.checkpoint_file import load_checkpoint, save_checkpoint
from lftl.store.hdf5 import loaded
from lftl.training import passes

SIZE = 60


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return draw_shapes(tmp_path_factory.mktemp("large"), 60, 5, (160, 60, 220), (90, 140, 60))


@pytest.fixture(scope="module")
def start(r0):
    recipe = rounds.recipe_in_force(r0, teacher_images=SIZE - 6, teacher_images_per_class=2)
    return replace(load_checkpoint(r0), recipe=recipe)


@pytest.fixture(scope="module")
def adapted(start, large, tmp_path_factory):
    path = tmp_path_factory.mktemp("sampled") / "ckpt_r1"
    labels = answers_for(rounds.score(start, pool=large, budget=9).images)
    rounds.adapt(start, labels, path, pool=large)
    return path


@pytest.fixture
def images_passed(monkeypatch, cold_cache):
    """The IDs that each kind of pass has seen."""
    seen = {}

    def spy(name, place):
        real = getattr(passes, name)

        def recorded(*arguments):
            seen.setdefault(name, []).extend(arguments[place].ids)
            return real(*arguments)

        monkeypatch.setattr(passes, name, recorded)

    for name, place in {"guide_pass": 0, "pool_pass": 1, "renormalised_logits": 1}.items():
        spy(name, place)
    return seen


def test_the_first_batch_reads_only_the_sample(start, large, images_passed):
    sample = open_pool(large).ids[:SIZE]
    assert {*rounds.score(start, pool=large, budget=5, audit=3).images} <= {*sample}
    assert len(images_passed) == 3
    assert all(ids == sample for ids in images_passed.values())


@pytest.mark.parametrize("options", [{"budget": 16}, {"budget": 15, "strategy": "margin"}])
def test_other_batches_come_from_the_whole_pool_without_the_guide(
    start, large, images_passed, options
):
    picks = rounds.score(start, pool=large, audit=3, **options).images
    assert len({*picks}) == options["budget"] + 3
    assert {*picks[:-3]} - {*open_pool(large).ids[:SIZE]}
    assert images_passed.keys() == {"pool_pass"}


def test_a_share_is_of_the_whole_pool(start, large):
    assert len(rounds.score(start, pool=large, budget="5%").images) == 9


def test_a_round_learns_what_it_would_on_the_sample_alone(start, large, adapted):
    child, sample = load_checkpoint(adapted), open_pool(large).subset(np.arange(SIZE))
    alone = rounds.adapt(start, answers_for(child.labels.ids), pool=sample)
    assert child.model.id == alone.model.id != start.model.id
    assert np.array_equal(loaded(child.sample.consensus), alone.pool.consensus)
    assert alone.sample is None


@pytest.mark.parametrize("depth", ["head", "backbone"])
def test_the_checkpoint_has_outputs_on_every_image(start, large, depth, monkeypatch):
    monkeypatch.setattr(hdf5, "_PART_VALUES", 1000)
    pool = open_pool(large)
    child = rounds.adapt(start, answers_for(pool.ids[::15]), pool=large, depth=depth)
    before, after = (
        outputs.outputs_on(Checkpoint(c.model, c.recipe), pool, c.recipe, "cpu")
        for c in (start, child)
    )
    assert np.allclose(loaded(child.pool.features), loaded(after.features), atol=1e-4)
    assert np.allclose(child.pool.logits, after.logits, atol=1e-4)
    assert np.array_equal(child.pool.parent_logits, before.logits)
    changed = before.logits.argmax(axis=1) != after.logits.argmax(axis=1)
    assert child.history[-1].changed == changed.sum() > changed[:SIZE].sum()


def test_a_label_from_outside_joins_the_sample(adapted, large, images_passed):
    outside = open_pool(large).ids[-2:]
    child = rounds.adapt(adapted, answers_for(outside))
    assert images_passed["guide_pass"] == outside
    assert child.sample.ids[SIZE:] == outside
    assert child.history[-1].labels == len(child.anchors.ids) == 11
    assert loaded(child.pool.past_predictions).min() >= 0


def test_later_rounds_run_no_model(adapted, images_passed):
    child = rounds.adapt(adapted, answers_for(rounds.score(adapted, budget=4).images), depth="head")
    assert child.history[-1].labels == 13
    assert not images_passed


def test_copies_take_one_place_in_the_sample(start, large, tmp_path):
    for name in "ab":
        shutil.copytree(large, tmp_path / name)
    child = rounds.adapt(start, pool=tmp_path, depth="head")
    assert len(np.unique(child.sample.digests)) == len(child.sample.ids) == SIZE


@pytest.mark.parametrize("budget", [4, 20])
def test_modal_picks_what_the_cli_picks(adapted, large, budget):
    names = open_pool(large).ids[::-1]
    rows, _ = Sampling("coverage")(VPAClassifier(adapted), names, budget)
    assert [names[row] for row in rows] == rounds.score(adapted, budget=budget).images


def test_the_app_picks_from_the_sample(start, large, images_passed):
    pool = open_pool(large)
    questions = Session(start, pool, start.recipe, "auto").picks([], 5)
    assert [q.image for q in questions] == rounds.score(start, pool=large, budget=5).images
    assert len(images_passed["pool_pass"]) == SIZE


def test_every_image_is_counted_and_labelled(adapted, tmp_path):
    child, status = load_checkpoint(adapted), status_of(adapted)
    assert (status.images, status.unlabelled) == (180, 171)
    ok("export", "--cur", adapted, "--format", "labels", "--out", tmp_path / "labels.csv")
    given = {row["image"]: row["label"] for row in rows_of((tmp_path / "labels.csv").read_text())}
    best = np.vstack([loaded(child.sample.consensus), loaded(child.pool.logits)[SIZE:]]).argmax(1)
    assert [given[name] for name in child.pool.ids] == [child.model.classes[c] for c in best]
    ok("report", "--cur", adapted, "--out", tmp_path / "report.html")


def test_junk_outside_the_sample_is_known_by_the_models_threshold(start, large, tmp_path):
    folder = shutil.copytree(large, tmp_path / "pool")
    draw_junk(folder / "(other)", 60, 0)
    child = rounds.adapt(start, answers_for(open_pool(folder).ids[:30]), pool=folder)
    unsure = child.probabilities(child.pool.logits).max(axis=1) < child.reject_below
    assert unsure[SIZE:].any()
    assert np.array_equal(child.pool.other, np.r_[child.sample.other, unsure[SIZE:]])


def test_the_sample_follows_a_change_of_classes(adapted, tmp_path):
    save_checkpoint(change_classes(adapted, add="ring"), tmp_path / "changed")
    child = rounds.adapt(tmp_path / "changed", depth="head")
    assert child.sample.consensus.shape == (SIZE + 2, 4)


@pytest.mark.parametrize("options", [{"teacher_images": 200}, {"recipe": "short", "steps": 2}])
def test_a_round_on_the_whole_pool_leaves_no_sample(adapted, options):
    child = rounds.adapt(adapted, depth="head", **options)
    assert child.sample is None
    assert len(child.pool.ids) == 180


def test_the_quick_recipe_makes_one_pass_of_the_model(r0, pool, guide, images_passed):
    child = rounds.adapt(r0, pool=pool, recipe="quick", guide=guide)
    assert {name: len(ids) for name, ids in images_passed.items()} == {
        "pool_pass": 60,
        "guide_pass": 60,
    }
    assert "renormalised" not in child.history[-1].trust


def test_a_checkpoint_of_the_whole_pool_goes_on_with_a_sample(r0, large, images_passed):
    whole = rounds.adapt(r0, pool=large, depth="head")
    images_passed.clear()
    labels = answers_for(rounds.score(whole, budget=4, teacher_images=30).images)
    child = rounds.adapt(whole, labels, teacher_images=30)
    assert np.array_equal(child.sample.guide, whole.pool.guide[:SIZE])
    assert np.array_equal(child.sample.source_logits, whole.pool.source_logits[:SIZE])
    assert not images_passed


def test_an_audit_of_the_whole_pool_is_held_out_and_measured(start, large):
    batch = rounds.score(start, pool=large, budget=16, audit=10)
    child = rounds.adapt(start, answers_for(batch.images), pool=large, depth="head")
    for part in (child.pool, child.sample):
        assert {*batch.images[16:]} <= {*np.array(part.ids)[part.held_out]}
    assert status_of(child).audit.n == 10


def test_a_large_pool_is_remembered_by_its_teacher(adapted, source_images):
    child, sample = (
        rounds.adapt(adapted, pool=source_images, depth="head"),
        load_checkpoint(adapted).sample,
    )
    (domain,) = child.domains
    assert (domain.basis, domain.ids) == ("the teacher", sample.ids)


def test_large_features_stay_on_disk_and_outlive_the_parent(adapted, tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "_PART_VALUES", 1000)
    parent, features = (
        shutil.copy(adapted, tmp_path),
        loaded(load_checkpoint(adapted).pool.features),
    )
    child = rounds.adapt(parent, depth="head")
    (tmp_path / adapted.name).unlink()
    assert isinstance(child.pool.features, hdf5.Stored)
    save_checkpoint(child, tmp_path / "child")
    for copy in (load_checkpoint(tmp_path / "child"), pickle.loads(pickle.dumps(child))):
        assert np.array_equal(loaded(copy.pool.features), features)
