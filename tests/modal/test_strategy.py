"""ContrastiveSampling against stock modAL."""

import copy
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from modAL.models import ActiveLearner, Committee, DeepActiveLearner
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from lftl import LftlError, cas_scores
from lftl.modal import ContrastiveSampling, Sampling
from lftl.modal.samples import sample_keys
from lftl.utils.arrays import softmax

X, Y = make_classification(300, n_informative=8, n_classes=4, random_state=0)
SETTINGS = {"alpha": 0.5, "lam": 0.3, "kappa": 20}


class Incremental(SGDClassifier):
    def initialize(self):
        super().partial_fit(X[:20], Y[:20], classes=range(4))


def active():
    return ActiveLearner(LogisticRegression(), ContrastiveSampling(**SETTINGS), X[:20], Y[:20])


def deep():
    model = Incremental("log_loss", learning_rate="constant", eta0=0.01, random_state=0)
    return DeepActiveLearner(model, ContrastiveSampling(**SETTINGS))


def committee():
    members = [
        ActiveLearner(LogisticRegression(C=c), X_training=X[:20], y_training=Y[:20])
        for c in (0.1, 1)
    ]
    return Committee(members, ContrastiveSampling(**SETTINGS))


def all_scores(learner, pool):
    indices, _, scores = learner.query(pool, n_instances=len(pool), return_metrics=True)
    return scores[np.argsort(indices)]


@pytest.mark.parametrize("make", [active, deep, committee])
def test_it_is_cas_while_the_pool_shrinks_and_is_shuffled(make):
    learner, rng, left, before = make(), np.random.default_rng(0), np.arange(20, 300), None
    for _ in range(4):
        left, now = rng.permutation(left), np.log(learner.predict_proba(X))
        expected = cas_scores(now[left], None if before is None else before[left], **SETTINGS)
        for _ in range(2):  # asking again changes nothing
            indices, _, scores = learner.query(X[left], n_instances=2, return_metrics=True)
            assert indices.tolist() == np.argsort(expected)[:2].tolist()
            assert scores == pytest.approx(expected[indices], abs=1e-5)
        learner.teach(X[left[indices]], Y[left[indices]])
        left, before = np.delete(left, indices), now


def test_new_samples_get_no_contrast_and_separate_queries_add_up():
    learner = active()
    before = np.log(learner.predict_proba(X))
    learner.query(X[30:100])
    learner.query(X[100:200])
    learner.teach(X[20:30], Y[20:30])
    now = np.log(learner.predict_proba(X))
    before[200:] = now[200:]
    assert all_scores(learner, X[30:]) == pytest.approx(
        cas_scores(now[30:], before[30:], **SETTINGS), abs=1e-5
    )


def test_a_class_that_appears_later():
    known = np.flatnonzero(Y != 1)[:20]
    learner = ActiveLearner(
        LogisticRegression(), ContrastiveSampling(**SETTINGS), X[known], Y[known]
    )
    old = np.log(learner.predict_proba(X))
    learner.query(X)
    learner.teach(X[Y == 1][:3], Y[Y == 1][:3])
    now = np.log(learner.predict_proba(X))
    expected = cas_scores(now, np.insert(old, 1, now[:, 1], axis=1), **SETTINGS)
    assert all_scores(learner, X) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "model", [RandomForestClassifier(5, random_state=0), KNeighborsClassifier(1)]
)
def test_zero_probabilities_even_from_one_class(model):
    learner = ActiveLearner(model, ContrastiveSampling(), X[:1], Y[:1])
    for start in (1, 11, 21):
        assert np.isfinite(all_scores(learner, X[40:])).all()
        learner.teach(X[start : start + 10], Y[start : start + 10])


def test_state_can_be_saved_and_restored(tmp_path):
    learner = active()
    learner.query(X)
    learner.teach(X[20:30], Y[20:30])
    learner.query_strategy.save(tmp_path / "state")
    pickled, loaded, fresh = (
        pickle.loads(pickle.dumps(learner)),
        copy.copy(learner),
        copy.copy(learner),
    )
    loaded.query_strategy = ContrastiveSampling(**SETTINGS).load(tmp_path / "state")
    fresh.query_strategy = ContrastiveSampling(**SETTINGS)
    expected = all_scores(learner, X)
    assert np.array_equal(all_scores(pickled, X), expected)
    assert np.array_equal(all_scores(loaded, X), expected)
    assert not np.allclose(all_scores(fresh, X), expected)


def test_a_strategy_pickled_by_version_0_1_opens():
    """It had seen the logits below, first as they are and then doubled."""
    fixture = Path(__file__).parents[1] / "fixtures" / "format_1" / "strategy.pickle"
    strategy, logits = pickle.loads(fixture.read_bytes()), np.arange(18.0).reshape(6, 3) ** 2 % 5
    learner = SimpleNamespace(predict_proba=lambda rows: softmax(2 * rows))
    expected = cas_scores(2 * logits, logits, alpha=0.5)
    assert strategy(learner, logits, 6)[1] == pytest.approx(np.sort(expected), abs=1e-5)


def test_a_refused_query_does_not_advance_the_round():
    learner, untouched = active(), active()
    for each in (learner, untouched):
        each.query(X)
        each.teach(X[20:30], Y[20:30])
    with pytest.raises(LftlError):
        learner.query(X[:5], n_instances=9)
    assert np.array_equal(all_scores(learner, X), all_scores(untouched, X))


def test_text_through_a_pipeline():
    texts = ["good fine", "bad awful", "good bad", "fine fine", "awful awful"]
    model = make_pipeline(CountVectorizer(), LogisticRegression())
    assert ActiveLearner(model, ContrastiveSampling(), texts[:2], [1, 0]).query(texts[2:])[1] == [
        "good bad"
    ]
    spread = ActiveLearner(model, Sampling("kcenter"), texts[:2], [1, 0], on_transformed=True)
    assert len(spread.query(texts[2:], n_instances=2)[1]) == 2


@pytest.mark.parametrize(
    "holder",
    [
        np.float64,
        np.float32,
        np.bool_,
        torch.tensor,
        sparse.csr_matrix,
        np.ndarray.tolist,
        lambda x: {"x": x},
    ],
)
def test_keys_follow_content(holder):
    bits = (np.arange(4096)[:, None] >> np.arange(13) & 1).astype(float)
    keys = sample_keys(holder(bits))
    assert len(set(keys.tolist())) == 4096
    assert np.array_equal(sample_keys(holder(bits[100:7:-1].copy())), keys[100:7:-1])


def test_logits_are_not_taken_for_probabilities():
    learner = active()
    learner.estimator.predict_proba = learner.estimator.decision_function
    with pytest.raises(LftlError, match="softmax"):
        learner.query(X)
