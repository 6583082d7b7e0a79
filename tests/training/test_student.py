"""How deep the default trains, and what it keeps."""

import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import answers_for, clusters, same_weights
from sklearn.linear_model import LogisticRegression

from lftl import LftlError, rounds
from lftl.config.recipe_files import load_recipe
from lftl.config.settings import Recipe
from lftl.data.pixels import Pixels
from lftl.data.pool import open_pool
from lftl.models.network import classifier_of
from lftl.models.records import fingerprint, restore, weights_of
from lftl.store.checkpoint_file import load_checkpoint
from lftl.store.hdf5 import loaded
from lftl.training import adaptation, student
from lftl.training.batches import epoch_lengths
from lftl.training.devices import choose_runtime
from lftl.training.head import FittedHead, HeadData, fit_head, ridge_head
from lftl.training.inputs import ImageInputs
from lftl.training.optimiser import Optimiser
from lftl.training.replay import Replay
from lftl.training.round_data import Intensity
from lftl.training.targets import Targets
from lftl.training.validation import Validation
from lftl.utils.arrays import logits_of

UNGUIDED = {"guide": "none"}


def backbone_of(checkpoint):
    return {k: v for k, v in loaded(checkpoint.model.weights).items() if k.startswith("backbone")}


def same_backbone(first, second):
    theirs = backbone_of(second)
    return all(np.array_equal(value, theirs[name]) for name, value in backbone_of(first).items())


@pytest.fixture(scope="module")
def labels(pool):
    return answers_for(f"{f.parent.name}/{f.name}" for f in sorted(pool.glob("*/*"))[::3])


@pytest.fixture(scope="module")
def deep(r0, pool, labels):
    thorough = {"tolerated_shift": 0, "pool_passes": 20, "folds": 3}  # a tenth would be 4 images
    return rounds.adapt(r0, labels, pool=pool, **thorough, **UNGUIDED)


def head_data(sizes):
    points, classes = clusters(sizes)
    ones = np.ones(len(points), np.float32)
    return HeadData(points, np.float32(np.eye(len(sizes))[classes]), ones, ones)


def test_the_head_is_ridge_logistic_regression():
    data, recipe = head_data([30, 20, 10]), Recipe(head_balance=0, head_epochs=100)
    head = ridge_head(data, np.zeros((3, 17), np.float32), 0.5, recipe)
    reference = LogisticRegression(C=2, fit_intercept=False, tol=1e-8)
    reference.fit(data.features, data.targets.argmax(axis=1))
    assert np.allclose(head[:, :-1], reference.coef_, atol=0.01)


def test_the_head_changes_only_if_held_out_images_gain():
    data = head_data([30, 30, 30])
    check = Validation.of_head(np.arange(90, dtype=np.uint64), Targets.of(data.targets), Recipe())
    right = np.eye(3, 17, dtype=np.float32)  # right, though far less sure than the targets
    assert fit_head(data, right, check, Recipe()).classifier is right
    mended = fit_head(data, np.roll(right, 1, axis=0), check, Recipe()).classifier
    assert check.shortfall(logits_of(mended, data.features[check.rows])) == 0
    noise = np.random.default_rng(0).permutation(data.targets)
    check = Validation.of_head(np.arange(90, dtype=np.uint64), Targets.of(noise), Recipe())
    assert fit_head(replace(data, targets=noise), right, check, Recipe())[0] is right


def test_without_a_shift_the_model_is_left_alone(r0, source_images):
    labels = answers_for(rounds.score(r0, pool=source_images, budget=3, **UNGUIDED).images)
    assert same_weights(
        rounds.adapt(r0, labels, pool=source_images, **UNGUIDED), load_checkpoint(r0)
    )


def test_the_backbone_is_trained_once_and_keeps_its_statistics(r0, pool, deep):
    source, again = load_checkpoint(r0), rounds.adapt(deep)
    assert [entry.steps > 0 for entry in again.history] == [True, False]
    assert not same_backbone(deep, source)
    assert same_backbone(again, deep)
    before = backbone_of(source)
    assert all(np.array_equal(v, before[k]) for k, v in backbone_of(deep).items() if "running" in k)
    assert rounds.evaluate(deep).accuracy > rounds.evaluate(r0, pool).accuracy + 0.3


def test_new_labels_that_move_the_teacher_train_the_backbone_again(deep, labels):
    swapped = {image: {"bar": "disc", "disc": "bar"}.get(c, c) for image, c in labels.items()}
    assert rounds.adapt(deep, swapped).history[-1].steps > 0


def test_a_head_that_suffices_spares_the_backbone(r0, pool, labels):
    adapted = rounds.adapt(r0, labels, pool=pool, tolerated_shift=1, **UNGUIDED)
    assert same_backbone(adapted, load_checkpoint(r0))
    assert not same_weights(adapted, load_checkpoint(r0))


def test_training_that_does_harm_is_undone_and_not_repeated(r0, pool, labels, monkeypatch, caplog):
    def with_negated_logits(*job):
        trained = train_backbone(*job)
        return trained._replace(left_out_logits=-trained.left_out_logits)

    train_backbone = adaptation.train_backbone
    caplog.set_level(logging.INFO, "lftl")
    monkeypatch.setattr(adaptation, "train_backbone", with_negated_logits)
    adapted = rounds.adapt(r0, labels, pool=pool, tolerated_shift=0, folds=3, **UNGUIDED)
    assert adapted.history[-1].fell_back
    assert "undone" in caplog.text
    assert same_backbone(adapted, load_checkpoint(r0))
    assert rounds.adapt(adapted).history[-1].steps == 0


@pytest.mark.parametrize(("tolerated", "kept"), [(0.1, True), (0.01, False)])
def test_the_heads_proof_counts_for_a_backbone_if_a_fold_could_show_harm(
    r0, pool, labels, monkeypatch, tolerated, kept
):
    """The fold has 10 to 20 images, and on them every model does equally well."""
    real, settings = Validation.is_better, {"folds": 3, "tolerated_shortfall": tolerated}
    monkeypatch.setattr(student.Student, "_intensity", lambda *_: Intensity(0.1, 0.1))
    monkeypatch.setattr(Validation, "is_better", lambda v, *a: len(v.rows) > 30 and real(v, *a))
    entry = rounds.adapt(r0, labels, pool=pool, **settings).history[-1]
    assert (entry.deep, entry.fell_back) == (kept, not kept)


def test_a_round_that_is_worse_than_its_parent_is_undone(r0, pool, labels, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "lftl")
    parent, real = rounds.adapt(r0, labels, pool=pool, depth="head", **UNGUIDED), fit_head

    def upside_down(*arguments):
        head = real(*arguments)
        return head._replace(classifier=-head.classifier, held_out_logits=-head.held_out_logits)

    monkeypatch.setattr(student, "fit_head", upside_down)
    child = rounds.adapt(parent)
    assert child.history[-1].fell_back
    assert "worse than its parent" in caplog.text
    assert same_weights(child, parent)
    assert np.array_equal(child.pool.logits, parent.pool.logits)


@pytest.mark.parametrize("parent_leads", [True, False])
def test_a_head_that_proved_itself_stays_while_it_leads(deep, monkeypatch, parent_leads):
    """The new fit proves nothing, and the head that the backbone was trained with is on offer."""

    def unproven(data, base, check, _):
        logits = 100 * (check.targets.outputs - 1)
        return FittedHead(2 * base, 0 * logits if parent_leads else logits, np.inf)

    monkeypatch.setattr(student, "fit_head", unproven)
    assert same_weights(rounds.adapt(deep), deep) == parent_leads


def test_another_pool_starts_from_what_has_been_learnt(deep, source_images):
    moved = rounds.adapt(deep, pool=source_images, depth="head")
    assert np.array_equal(moved.pool.source_logits, moved.pool.parent_logits)
    assert np.array_equal(moved.base_classifier, deep.model.classifier)


@pytest.mark.parametrize(
    "change", [{"beta_pseudo": 0}, {"smoothing": 0.2}, {"head_label_weight": 1}, {"neighbours": 1}]
)
def test_settings_reach_a_head_round(r0, pool, labels, change):
    usual, changed = (
        rounds.adapt(r0, labels, pool=pool, depth="head", **UNGUIDED, **settings)
        for settings in ({}, change)
    )
    assert not same_weights(usual, changed)
    assert vars(changed.recipe).items() >= change.items()


def test_the_auto_schedule_follows_pool_and_share():
    recipe = Recipe(schedule="auto", steps=400, epochs=1, batch_size=10, pool_passes=4)
    jobs = [(40, 1), (800, 1), (800, 0.25), (10**6, 1)]
    assert [epoch_lengths(recipe, 0, *job) for job in jobs] == [[16], [320], [80], [400]]


def test_a_relative_rate_moves_each_tensor_by_a_share_of_its_size(r0):
    network = restore(load_checkpoint(r0).model)
    weight, recipe = network.backbone.layer2[0].conv1.weight, load_recipe("default")
    before, optimiser = weight.detach().clone(), Optimiser(network, recipe, choose_runtime("cpu"))
    optimiser.step(weight.sum())
    share = (before - weight).mean() / before.square().mean().sqrt()
    torch.testing.assert_close(share.item(), recipe.lr, rtol=0.01, atol=0)


def test_a_round_that_changes_nothing_can_be_contrasted_with_its_parent(r0, source_images):
    first = rounds.adapt(r0, pool=source_images, **UNGUIDED)
    second = rounds.adapt(first)
    assert second.model.id == first.model.id
    for earlier in (r0, first):
        assert rounds.score(second, prev=earlier, budget=2) == rounds.score(second, budget=2)
    with pytest.raises(LftlError, match="Swap"):
        rounds.score(first, prev=second)


def test_replay_is_zero_until_the_weights_change_and_leaves_the_statistics(r0, pool):
    model, runtime = load_checkpoint(r0).model, choose_runtime("cpu", "float32")
    network, rng = restore(model), np.random.default_rng(0)
    inputs = ImageInputs(Pixels(open_pool(pool), model.preprocessing), runtime)
    replay = Replay(network, classifier_of(network), inputs, Recipe(), runtime, rng)
    batch, weight = inputs.batch(np.arange(4)), network.backbone.layer2[0].conv1.weight
    assert replay(batch).item() == pytest.approx(0, abs=1e-5)
    assert fingerprint(weights_of(network)) == model.id
    first = weight.detach().clone()
    weight.data *= 1.5
    (loss := replay(batch)).backward()
    assert loss > 1e-4
    assert torch.vdot(weight.grad.flatten(), (weight - first).flatten()) > 0  # it pulls back
