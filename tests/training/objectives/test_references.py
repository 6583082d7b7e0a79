"""SHOT++ and SF(DA)² against float64 references, written out term by term."""

from itertools import permutations

import numpy as np
import pytest
import torch
from helpers import training_context
from scipy.special import log_softmax, logsumexp, softmax
from scipy.stats import entropy

from lftl.config.settings import Recipe
from lftl.data.pixels import Pixels
from lftl.data.pool import open_pool
from lftl.models.records import restore
from lftl.store.checkpoint_file import load_checkpoint
from lftl.training.devices import choose_runtime
from lftl.training.inputs import ImageInputs
from lftl.training.objectives import sfda2, shot_plus_plus
from lftl.training.objectives.base import Output, Position

RNG = np.random.default_rng(0)
FEATURES, LOGITS, ROWS = RNG.normal(size=(60, 16)), 2 * RNG.normal(size=(60, 3)), np.arange(60)
P, BATCH = softmax(LOGITS, axis=1), np.arange(10, 25)


def tensor(array):
    return torch.tensor(array, dtype=torch.float32)


@pytest.fixture
def context(r0, pool):
    model, runtime = load_checkpoint(r0).model, choose_runtime("cpu", "float32")
    inputs = ImageInputs(Pixels(open_pool(pool), model.preprocessing), runtime)
    recipe = Recipe(beta_vpa=0, beta_ent=1, beta_ifa=0.01)
    given = (restore(model), inputs, ROWS[:3], np.array([2, 2, 2]), recipe, runtime)
    return training_context(
        *given, first_outputs=lambda: (np.float32(FEATURES), np.float32(LOGITS))
    )


def test_shot_with_the_rotation_task(context):
    objective, turns = shot_plus_plus.ShotPlusPlus(context), BATCH % 4
    head, turned = RNG.normal(size=(4, 32)), FEATURES[BATCH + 20]
    objective.rotation_head.weight.data = tensor(head)
    upright = tensor(FEATURES[BATCH]).requires_grad_()
    outputs = {
        "pool": Output(upright, tensor(LOGITS[BATCH]), torch.tensor(BATCH)),
        "turned": Output(tensor(turned), None, torch.tensor(turns)),
    }
    p, classes = P[BATCH], objective.pseudo_labels[BATCH].argmax(dim=1)
    information = entropy(p, axis=1).mean() - entropy(p.mean(axis=0))
    pseudo = -np.log(p[range(15), classes]).mean()
    rotation = -log_softmax(np.hstack([FEATURES[BATCH], turned]) @ head.T, axis=1)[range(15), turns]
    (loss := objective.loss(outputs, Position(0, 2))).backward()
    assert loss.item() == pytest.approx(information + 0.3 * pseudo + 0.6 * rotation.mean(), 1e-5)
    assert upright.grad is None


def test_the_turned_view_is_the_pool_view_turned(context):
    views = shot_plus_plus.ShotPlusPlus(context).views(BATCH, Position(0, 2), RNG)
    assert set(views["turned"].targets.tolist()) == {0, 1, 2, 3}
    for image, turned, turns in zip(views["pool"].inputs, *views["turned"], strict=True):
        assert np.array_equal(turned, np.rot90(image.numpy(), int(turns), (1, 2)))


def test_mixmatch_loss_and_its_ramp(context):
    outputs = {
        "trusted": Output(None, tensor(LOGITS[:5]), tensor(P[5:10])),
        "guessed": Output(None, tensor(LOGITS[10:20]), tensor(P[20:30])),
    }
    supervised, consistency = -(P[5:10] * np.log(P[:5])).sum() / 5, np.square(P[10:20] - P[20:30])
    loss = shot_plus_plus.ShotPlusPlus(context).loss(outputs, Position(1, 2, 0.625))
    assert loss.item() == pytest.approx(supervised + 25 * consistency.mean(), 1e-5)


def test_guesses_are_the_sharpened_mean():
    squared = np.square((P[:30] + P[30:]) / 2)
    guesses = shot_plus_plus.sharpened_mean(tensor(LOGITS.reshape(2, 30, 3)), 0.5)
    assert guesses.numpy() == pytest.approx(squared / squared.sum(axis=1, keepdims=True), abs=1e-6)


def test_each_class_gives_its_most_confident_share():
    logits = np.float32([[9, 0], [8, 0], [7, 0], [0.1, 0], [0, 0.3], [0, 0.2]])
    assert shot_plus_plus.most_confident(logits).tolist() == [1, 1, 0, 0, 1, 0]


def test_mixmatch_trusts_labels_over_the_model(context):
    objective = shot_plus_plus.ShotPlusPlus(context)
    objective.start_epoch(position := Position(1, 2, 0.5))
    assert objective.is_trusted[:3].all()
    assert objective.pseudo_labels[:3].tolist() == [[0, 0, 1]] * 3
    views = objective.views(BATCH, position, RNG)
    assert [len(view.inputs) for view in views.values()] == [15, 30]
    assert (views["trusted"].targets.max(dim=1).values >= 0.5).all()


def covariances_of(features, classes):
    return np.array([np.cov(features[classes == c].T, bias=True) for c in range(3)])


def test_running_covariances():
    running, classes = sfda2.ClassCovariances(3, 16), LOGITS.argmax(axis=1)
    for rows in np.split(ROWS, [1, 9, 40]):
        result = running(tensor(FEATURES[rows]), torch.tensor(classes[rows]))
    assert result.numpy() == pytest.approx(covariances_of(FEATURES, classes), abs=1e-5)


def test_sfda2(context):
    weight = context.network.classifier.weight.detach().double().numpy()
    features, logits, bank = FEATURES.copy(), LOGITS.copy(), P.copy()
    features[BATCH], logits[BATCH] = FEATURES[BATCH + 30], LOGITS[BATCH + 30]
    bank[BATCH], classes = softmax(logits[BATCH], axis=1), logits.argmax(axis=1)
    points = features / np.linalg.norm(features, axis=1, keepdims=True)
    covariances, snc, ifa, fd = covariances_of(features[BATCH], classes[BATCH]), 0, 0, 0
    for i in BATCH:
        snc -= sum(bank[i] @ bank[j] for j in np.argsort(-points @ points[i])[1:6])
        snc += 2**-5 * sum((bank[i] @ bank[k]) ** 2 for k in BATCH if k != i)
        for c in range(3):
            spreads = [gap @ covariances[classes[i]] @ gap for gap in weight - weight[c]]
            ifa -= 2 * (logits[i, c] - logsumexp(logits[i] + 0.5 / 2 * np.array(spreads)))
    for a, b in permutations(range(3), 2):
        first, second = covariances[a], covariances[b]
        alike = np.trace(first @ second) / np.linalg.norm(first) / np.linalg.norm(second)
        fd -= bank[classes == a].mean(axis=0) @ bank[classes == b].mean(axis=0) * (1 - alike) / 2
    pool = Output(tensor(features[BATCH]), tensor(logits[BATCH]), torch.tensor(BATCH))
    loss = sfda2.Sfda2(context).loss({"pool": pool}, Position(progress=0.1))
    assert loss.item() == pytest.approx(snc / 15 + 0.01 * ifa / 15 + 10 * fd, 1e-5)
