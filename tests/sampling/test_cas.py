import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lftl import LftlError, cas_scores

P = np.array([[0.8, 0.1, 0.1], [0.6, 0.3, 0.1], [0.2, 0.7, 0.1], [0.3, 0.3, 0.4]])
Q = np.array([[0.8, 0.1, 0.1], [0.3, 0.6, 0.1], [0.2, 0.7, 0.1], [0.1, 0.2, 0.7]])


def test_margin_without_a_previous_model():
    assert cas_scores(np.log(P), lam=0) == pytest.approx(np.log([8, 2, 3.5, 4 / 3]), abs=1e-6)


def test_contrast():
    # With alpha 1, s = log(p² / q): row 1 is log(1.2, 0.15, 0.1) and row 3 log(0.9, 0.45, 0.23).
    scores = cas_scores(np.log(P), np.log(Q), alpha=1, lam=0)
    assert scores == pytest.approx(np.log([8, 8, 3.5, 2]), abs=1e-6)


def test_class_ease():
    # The three largest margins are rows 0, 2 and 1, so classes 0, 1 and 2 count 2, 1 and 0.
    expected = np.log([8, 2, 3.5, 4 / 3]) + 0.1 * np.array([1, 1, 0.5, 0])
    assert cas_scores(np.log(P), kappa=3) == pytest.approx(expected, abs=1e-6)


def test_class_comes_from_the_contrasted_scores():
    # Contrast moves row 3 to class 0, so the counts are 3, 1 and 0.
    expected = np.log([8, 8, 3.5, 2]) + np.array([1, 1, 1 / 3, 1])
    assert cas_scores(np.log(P), np.log(Q), alpha=1, lam=1) == pytest.approx(expected, abs=1e-6)


def test_the_authors_code_variant():
    # 2p - q has margins 0.7, 0.8, 0.5, 0.1. Row 3 keeps class 2, so the counts are 2, 1 and 1.
    expected = np.array([0.7, 0.8, 0.5, 0.1]) / 0.8 + np.array([1, 1, 0.5, 0.5])
    scores = cas_scores(np.log(P), np.log(Q), alpha=1, lam=1, in_probabilities=True)
    assert scores == pytest.approx(expected, abs=1e-5)


def test_logits_and_log_probabilities_agree():
    shifted = cas_scores(np.log(P) + np.arange(4)[:, None], np.log(Q) - 3)
    assert shifted == pytest.approx(cas_scores(np.log(P), np.log(Q)), abs=1e-5)
    assert shifted.dtype == np.float32


@given(arrays(np.int8, (2, 12, 3), elements=st.integers(-2, 2)), st.permutations(range(12)))
def test_row_order_does_not_matter_even_with_ties(logits, order):
    now, before = logits
    assert np.array_equal(
        cas_scores(now, before, kappa=5)[order], cas_scores(now[order], before[order], kappa=5)
    )


def test_a_pool_of_many_blocks_matches_the_formula():
    now, before = np.random.default_rng(0).normal(size=(2, 30_000, 7))
    s = now + 0.03 * (now - before)
    margins = np.diff(np.sort(s)[:, -2:])[:, 0]
    counts = np.bincount(s.argmax(1)[np.argsort(-margins)[:100]])
    expected = margins + 0.1 * (counts / counts.max())[s.argmax(1)]
    assert np.quantile(np.abs(cas_scores(now, before) - expected), 0.9999) < 1e-5


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([[[0, np.nan]]], {}, "NaN"),
        ([[1, 2]], {}, "shape"),
        ([P, Q[:2]], {}, "same samples"),
        ([P], {"alpha": -1}, "alpha is -1"),
        ([P], {"kappa": 0}, "kappa is 0"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(LftlError, match=message):
        cas_scores(*arguments, **options)
