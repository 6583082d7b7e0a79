"""SF(DA)²: source-free adaptation through the lens of augmentation (Hwang et al., ICLR 2024)."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from lftl.errors import LftlError
from lftl.training.bank import AnchorBank
from lftl.training.objectives.base import Context, Objective, Output, Position

_MOST_COVARIANCE_VALUES = 1 << 28


class Sfda2(Objective):
    """L_SNC + `beta_ifa` L_IFA + `beta_fd` L_FD.

    It remembers each pool image's latest feature and prediction, and each class's covariance.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        classes, width = context.network.classifier.weight.shape
        if classes * width**2 > _MOST_COVARIANCE_VALUES:
            raise LftlError(
                f"SF(DA)² keeps a covariance for each class, and {classes} classes of {width} "
                f"features are over its limit of {_MOST_COVARIANCE_VALUES:,} values. "
                "Choose another recipe."
            )
        features, logits = map(context.runtime.tensor, context.first_outputs())
        self._bank = AnchorBank(_bank_rows(features, logits), momentum=1)
        self.remembered = nn.Buffer(self._bank.features)
        self.covariances = ClassCovariances(classes, width).to(context.runtime.device)

    def loss(self, outputs: Mapping[str, Output], position: Position) -> Tensor:
        recipe, (features, logits, rows) = self.recipe, outputs["pool"]
        self._bank.update(rows, _bank_rows(features, logits))
        points, predictions = self.remembered.split([features.shape[1], logits.shape[1]], dim=1)
        cosines = (points[rows] @ points.T).scatter(1, rows[:, None], -torch.inf)
        near = cosines.topk(min(recipe.snc_neighbours, len(points) - 1)).indices
        repulsion = (1 + 10 * position.progress) ** -recipe.snc_decay
        clustering = snc_loss(logits.softmax(dim=1), predictions[near], repulsion)
        covariances = self.covariances(features, logits.argmax(dim=1))
        weight = self.context.network.classifier.weight
        augmenting = ifa_loss(logits, weight, covariances, recipe.ifa_strength * position.progress)
        disentangling = fd_loss(covariances, predictions)
        return clustering + recipe.beta_ifa * augmenting + recipe.beta_fd * disentangling


class ClassCovariances(nn.Module):
    """The (C, D, D) covariances of all features so far. Gradients reach the latest batch."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.counts = nn.Buffer(torch.zeros(classes, 1))
        self.means = nn.Buffer(torch.zeros(classes, width))
        self.scatters = nn.Buffer(torch.zeros(classes, width, width))

    def forward(self, features: Tensor, classes: Tensor) -> Tensor:
        """Take in (B, D) `features` of these (B,) `classes`, by Welford's update."""
        members = functional.one_hot(classes, len(self.counts)).to(features.dtype)
        counts, before = self.counts + members.sum(dim=0)[:, None], features - self.means[classes]
        means = self.means + members.T @ before / counts.clamp(min=1)
        after = features - means[classes]
        scatters = self.scatters + torch.einsum("bc,bd,be->cde", members, before, after)
        for buffer, value in zip(self.buffers(), (counts, means, scatters), strict=True):
            buffer.copy_(value.detach())
        return scatters / counts.clamp(min=1)[:, :, None]


def snc_loss(predictions: Tensor, of_neighbours: Tensor, repulsion: float) -> Tensor:
    """Spectral neighbourhood clustering.

    It draws (B, C) `predictions` to the (B, K, C) of their neighbours, and apart from each other.
    """
    attraction = torch.einsum("bc,bkc->", predictions, of_neighbours)
    overlaps = (predictions @ predictions.T).square()
    return (repulsion * (overlaps.sum() - overlaps.trace()) - attraction) / len(predictions)


def ifa_loss(logits: Tensor, weight: Tensor, covariances: Tensor, strength: float) -> Tensor:
    """Implicit feature augmentation: a bound on the loss under noise of a class's covariance.

    `logits` (B, C) come from a classifier of this (C, D) `weight`.
    """
    products = weight @ covariances[logits.argmax(dim=1)] @ weight.T
    own = products.diagonal(dim1=1, dim2=2)
    variances = own[:, :, None] + own[:, None, :] - 2 * products  # of each gap between two logits
    shifted = logits[:, None, :] + strength / 2 * variances
    return 2 * (shifted.logsumexp(dim=2) - logits).sum(dim=1).mean()


def fd_loss(covariances: Tensor, predictions: Tensor) -> Tensor:
    """Feature disentanglement: classes that the (N, C) `predictions` confuse should vary apart."""
    members = functional.one_hot(predictions.argmax(dim=1), len(covariances)).to(predictions.dtype)
    means = members.T @ predictions / members.sum(dim=0).clamp(min=1)[:, None]
    confusion = (means @ means.T).fill_diagonal_(0)
    # A class with one image has no covariance yet. A tiny floor would give it a huge gradient.
    directions = functional.normalize(covariances.flatten(1), eps=1e-4)
    return -(confusion * (1 - directions @ directions.T)).sum() / 2


def _bank_rows(features: Tensor, logits: Tensor) -> Tensor:
    return torch.hstack([functional.normalize(features), logits.softmax(dim=1)])
