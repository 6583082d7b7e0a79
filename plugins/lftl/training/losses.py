"""Loss terms that several objectives share."""

import numpy as np
import torch
from torch import Tensor

from lftl.utils.arrays import Floats


def entropy(logits: Tensor) -> Tensor:
    """The mean entropy of the rows' softmax. The paper's L_ent."""
    log_p = logits.log_softmax(dim=1)
    return -(log_p.exp() * log_p).sum(dim=1).mean()


def diverse_entropy(logits: Tensor) -> Tensor:
    """Entropy minus the entropy of the batch's mean prediction. The authors' code's L_ent."""
    return entropy(logits) - entropy(logits.log_softmax(dim=1).logsumexp(dim=0, keepdim=True))


def mix(own: Tensor, other: Tensor, shares: Tensor) -> Tensor:
    """Mixup of inputs or targets: each row keeps its share, and takes the rest from `other`."""
    return torch.lerp(other, own, shares.to(own.dtype).view(-1, *[1] * (own.ndim - 1)))


def mixup_shares(alpha: float, count: int, rng: np.random.Generator) -> Floats:
    """(count,) draws from Beta(alpha, alpha), mirrored so that a row keeps at least half."""
    draws = rng.beta(alpha, alpha, count)
    return np.maximum(draws, 1 - draws).astype(np.float32)
