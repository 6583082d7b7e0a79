"""The anchor bank: a remembered feature for each labelled image."""

from torch import Tensor
from torch.nn import functional

from lftl import ranks
from lftl.training.replicas import summed


class AnchorBank:
    """`momentum` is the weight of the new feature. No gradient flows through the bank."""

    def __init__(self, features: Tensor, momentum: float) -> None:
        self.features, self._momentum = features.clone(), momentum

    def update(self, anchors: Tensor, features: Tensor) -> None:
        """Every rank takes in every rank's features, so that all keep the same bank."""
        if not ranks.here().shared:
            self.features[anchors] = self.features[anchors].lerp(features.detach(), self._momentum)
            return
        seen = self.features.new_zeros(len(self.features), features.shape[1] + 1)
        seen[anchors] = functional.pad(features.detach(), (0, 1), value=1)
        sums, counts = summed(seen).split(features.shape[1], dim=1)
        self.features.lerp_(sums / counts.clamp(min=1), self._momentum * counts.clamp(max=1))
