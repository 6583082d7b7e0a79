"""Each term against a float64 reference."""

import copy

import numpy as np
import pytest
import torch
from helpers import training_context
from scipy.special import softmax
from scipy.stats import entropy
from torch import nn

from lftl.config.settings import Recipe
from lftl.models.network import WeightNormLinear, with_new_head
from lftl.training import losses
from lftl.training.bank import AnchorBank
from lftl.training.batches import epoch_lengths
from lftl.training.devices import choose_runtime
from lftl.training.epochs import StepRows, Training
from lftl.training.objectives.base import Position
from lftl.training.objectives.shot import centroid_targets
from lftl.training.objectives.vpa import persistence
from lftl.training.optimiser import decay

RNG = np.random.default_rng(0)
LOGITS, FEATURES, ANCHORS = (3 * RNG.normal(size=shape) for shape in ((9, 5), (9, 6), (4, 6)))


def tensor(array):
    return torch.tensor(array, dtype=torch.float32)


def test_entropy():
    expected = entropy(softmax(LOGITS, axis=1), axis=1).mean()
    assert losses.entropy(tensor(LOGITS)).item() == pytest.approx(expected, abs=1e-6)


def test_diverse_entropy():
    p = softmax(LOGITS, axis=1)
    expected = entropy(p, axis=1).mean() - entropy(p.mean(axis=0))
    assert losses.diverse_entropy(tensor(LOGITS)).item() == pytest.approx(expected, abs=1e-6)


def test_persistence():
    lengths = np.outer(np.linalg.norm(FEATURES, axis=1), np.linalg.norm(ANCHORS, axis=1))
    expected = entropy(softmax(FEATURES @ ANCHORS.T / lengths, axis=1), axis=1).mean()
    actual = persistence(tensor(FEATURES), tensor(ANCHORS)).item()
    assert actual == pytest.approx(expected, abs=1e-6)


def test_saturated_logits_keep_gradients_finite():
    logits = tensor([[1e4, -1e4], [1e4, -1e4]]).requires_grad_()
    losses.diverse_entropy(logits).backward()
    assert logits.grad.isfinite().all()


def test_mixup():
    shares = RNG.uniform(0.5, 1, 9)
    expected = shares[:, None] * FEATURES + (1 - shares[:, None]) * FEATURES[::-1]
    actual = losses.mix(tensor(FEATURES), tensor(FEATURES).flip(0), tensor(shares))
    assert actual.numpy() == pytest.approx(expected, abs=1e-5)


def test_bank_puts_the_momentum_on_the_new_feature_and_takes_no_gradient():
    bank, expected = AnchorBank(tensor(ANCHORS), 0.9), ANCHORS.copy()
    bank.update(torch.tensor([3, 1]), tensor(FEATURES[:2]).requires_grad_())
    expected[[3, 1]] = 0.9 * FEATURES[:2] + 0.1 * ANCHORS[[3, 1]]
    assert bank.features.numpy() == pytest.approx(expected, abs=1e-6)
    assert not bank.features.requires_grad


def test_classifier_matches_torchs_weight_norm():
    ours, theirs = WeightNormLinear(6, 3), nn.utils.parametrizations.weight_norm(nn.Linear(6, 3))
    ours.weight_g.data *= 2
    theirs.load_state_dict(ours.state_dict())
    assert torch.allclose(ours(tensor(FEATURES)), theirs(tensor(FEATURES)), atol=1e-5)


class Table:
    pass_batch_size = 4

    def __len__(self):
        return len(FEATURES)

    def batch(self, rows, rng=None):
        return tensor(FEATURES[rows])


def test_a_whole_step_matches_the_formula():
    torch.manual_seed(0)
    network = with_new_head(nn.Identity(), 6, 6, 3)
    reference = copy.deepcopy(network).double().train()
    recipe, runtime = Recipe(beta_vpa=10, lr=0.1), choose_runtime("cpu", "float32")
    labels = np.arange(4), np.array([0, 1, 2, 1])
    context = training_context(network, Table(), *labels, recipe, runtime, ANCHORS)
    anchors, unlabelled, bank = np.array([2, 0, 3]), np.arange(4, 9), context.bank
    Training(context).step(StepRows(anchors, unlabelled), Position(), RNG)

    pool_features, features = (
        reference.neck(torch.tensor(FEATURES[r])) for r in (unlabelled, anchors)
    )
    remembered = torch.tensor(ANCHORS)
    remembered[anchors] = 0.9 * features.detach() + 0.1 * remembered[anchors]
    near = torch.cosine_similarity(pool_features[:, None], remembered[None], dim=2).softmax(1)
    p, h = reference.classifier(pool_features).softmax(1), torch.special.entr
    cross_entropy = -reference.classifier(features).log_softmax(1)[range(3), [2, 0, 1]].mean()
    diverse = h(p).sum(1).mean() - h(p.mean(0)).sum()
    (cross_entropy + 10 * h(near).sum(1).mean() + 0.9 * diverse).backward()
    for actual, before in zip(network.parameters(), reference.parameters(), strict=True):
        nesterov = 1.9 * (before.grad + 1e-3 * before)
        assert torch.allclose(actual.double(), before - 0.1 * nesterov, atol=1e-5)
    assert torch.allclose(bank.features.double(), remembered, atol=1e-5)


def test_schedules():
    assert decay(0) == 1
    assert decay(1) == pytest.approx(11**-0.75)
    assert epoch_lengths(Recipe(), labelled=5, unlabelled=493) == [8] * 15
    sample = Recipe(schedule="sample", total_budget="5%", epochs=10)
    assert epoch_lengths(sample, labelled=10, unlabelled=990) == [2] * 10  # 90 images
    assert epoch_lengths(sample, labelled=50, unlabelled=950) == [1] * 10  # 50 images
    assert epoch_lengths(Recipe(schedule="steps", steps=7, epochs=3), 5, 50) == [3, 2, 2]


def test_centroids_overrule_a_lone_wrong_prediction():
    features = np.float32([[5, 0]] * 4 + [[0, 5]] * 4)
    logits = np.float32([[3, 0, -9]] * 3 + [[0, 3, -9]] * 5)
    assert centroid_targets(features, logits).argmax(axis=1).tolist() == [0] * 4 + [1] * 4
