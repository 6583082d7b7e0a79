"""The anchor bank: a remembered feature for each labelled image."""

from torch import Tensor


class AnchorBank:
    """`momentum` is the weight of the new feature. No gradient flows through the bank."""

    def __init__(self, features: Tensor, momentum: float) -> None:
        self.features, self._momentum = features.clone(), momentum

    def update(self, anchors: Tensor, features: Tensor) -> None:
        self.features[anchors] = self.features[anchors].lerp(features.detach(), self._momentum)
