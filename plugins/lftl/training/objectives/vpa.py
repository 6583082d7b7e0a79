"""Visual Persistence-guided Adaptation (Lyu et al., ECCV 2024)."""

from collections.abc import Mapping

from torch import Tensor
from torch.nn import functional

from lftl.training.losses import diverse_entropy, entropy
from lftl.training.objectives.base import Objective, Output, Position


class Vpa(Objective):
    """`beta_ent` L_ent + `beta_vpa` L_vpa."""

    def loss(self, outputs: Mapping[str, Output], position: Position) -> Tensor:
        recipe, pool, anchors = self.recipe, outputs["pool"], self.context.bank.features
        entropy_of = diverse_entropy if recipe.entropy == "diverse" else entropy
        total = recipe.beta_ent * entropy_of(pool.logits)
        if recipe.beta_vpa and len(anchors):
            total = total + recipe.beta_vpa * persistence(pool.features, anchors)
        return total


def persistence(features: Tensor, anchors: Tensor) -> Tensor:
    """L_vpa: the mean entropy of the softmax over cosines of (B, D) features to (M, D) anchors."""
    return entropy(functional.normalize(features) @ functional.normalize(anchors).T)
