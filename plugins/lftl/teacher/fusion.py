"""Whom to trust: labels regressed on the experts, with a Gaussian process for what they miss."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from lftl.config.settings import Recipe
from lftl.config.values import numbers_in
from lftl.teacher.experts import Expert
from lftl.teacher.kernels import Kernel
from lftl.teacher.propagation import Space
from lftl.utils.arrays import Floats, Rows, softmax


class _Fit(NamedTuple):
    evidence: float  # the log marginal likelihood of the labels
    weights: Floats  # (experts,)
    coefficients: Floats  # (M, C), of the kernel


def fuse(
    experts: Sequence[Expert], spaces: Sequence[Space], rows: Rows, classes: Rows, recipe: Recipe
) -> tuple[Floats, Floats]:
    """(N, C) class scores on the scale of probabilities, and each expert's weight.

    There is a fit for each space and each amplitude of the process. They are averaged by how
    likely they make the labels.
    """
    priors = np.array([expert.prior for expert in experts])
    if not len(rows):
        return _weighted(experts, priors), priors
    class_count = experts[0].probabilities.shape[1]
    labels = classes[:, None] == np.arange(class_count)
    columns = np.stack([*(e.probabilities[rows] for e in experts), labels]) - 1 / class_count
    kernels = [Kernel(space, rows, recipe) for space in spaces]
    fits = [list(_fits(kernel.between_labels, columns, priors, recipe)) for kernel in kernels]
    evidence = np.array([[fit.evidence for fit in of_kernel] for of_kernel in fits])
    shares = softmax(evidence.ravel()).reshape(evidence.shape)
    weights = np.tensordot(shares, [[fit.weights for fit in of_kernel] for of_kernel in fits], 2)
    scores = _weighted(experts, weights)
    for kernel, of_kernel, its_shares in zip(kernels, fits, shares, strict=True):
        coefficients = np.tensordot(its_shares, [fit.coefficients for fit in of_kernel], 1)
        scores += kernel.times(coefficients.astype(np.float32))
    return scores, weights


def _weighted(experts: Sequence[Expert], weights: Floats) -> Floats:
    total = np.zeros_like(experts[0].probabilities)
    for expert, weight in zip(experts, weights.tolist(), strict=True):
        total += weight * expert.probabilities
    return total


def _fits(kernel: Floats, columns: Floats, priors: Floats, recipe: Recipe) -> Iterator[_Fit]:
    """`columns` is (experts + 1, M, C), centred: each expert on the labelled rows, then the labels.

    The weights have a Gaussian prior and cannot be negative.
    """
    spectrum, basis = np.linalg.eigh(kernel.astype(np.float64))
    rotated = basis.T @ columns  # in this basis the residuals are independent
    products = np.einsum("emc,fmc->mef", rotated, rotated)
    # A label is one observation, however many zeros its one-hot row has.
    dimensions = min(recipe.label_dimensions, columns.shape[2] - 1)
    prior_precision = recipe.prior_spread**-2
    amplitudes = product(numbers_in(recipe.residual_variances), numbers_in(recipe.signal_shares))
    for variance, signal in amplitudes:
        variances = variance * (signal * spectrum.clip(min=0) + 1 - signal)
        gram = dimensions * np.tensordot(1 / variances, products, 1)
        precision = gram[:-1, :-1] + prior_precision * np.eye(len(priors))
        pull = gram[:-1, -1] + prior_precision * priors
        root = np.linalg.cholesky(precision)
        weights = nnls(root.T, np.linalg.solve(root, pull))[0]
        misfit = weights @ precision @ weights - 2 * weights @ pull + gram[-1, -1]
        complexity = dimensions * np.log(variances).sum() + 2 * np.log(root.diagonal()).sum()
        residuals = rotated[-1] - np.tensordot(weights, rotated[:-1], 1)
        coefficients = variance * signal * basis @ (residuals / variances[:, None])
        yield _Fit(-(misfit + complexity) / 2, weights, coefficients)
