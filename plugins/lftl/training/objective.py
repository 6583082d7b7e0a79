"""What a step of Visual Persistence-guided Adaptation minimises."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from lftl.config.settings import Recipe
from lftl.training import losses
from lftl.training.bank import AnchorBank

_BATCHES = ("unlabelled", "labelled", "source")


@dataclass(frozen=True)
class Objective:
    """Call it with the tensors of a step, in any of these groups:

    - `labelled` inputs, their `classes`, and which `anchors` they are;
    - `unlabelled` inputs and their pool `rows`;
    - `source` inputs and their `source_classes`.
    """

    forward: nn.Module  # from a list of batches to the (features, logits) of each
    bank: AnchorBank
    recipe: Recipe
    targets: Tensor | None = None  # the pseudo-labels of all pool rows
    replay: Callable[[Tensor], Tensor] | None = None  # a loss on unlabelled inputs

    def __call__(self, given: Mapping[str, Tensor]) -> Tensor:
        names, terms = [name for name in _BATCHES if name in given], []
        outputs = dict(zip(names, self._outputs([given[name] for name in names]), strict=True))
        if "labelled" in outputs:
            features, logits = outputs["labelled"]
            self.bank.update(given["anchors"], features)
            terms.append(self.recipe.beta_labels * self._cross_entropy(logits, given["classes"]))
        if "source" in outputs:
            loss = self._cross_entropy(outputs["source"][1], given["source_classes"])
            terms.append(self.recipe.beta_source * loss)
        if "unlabelled" in outputs:
            terms += self._unlabelled_terms(given["rows"], *outputs["unlabelled"])
            if self.replay:
                terms.append(self.recipe.beta_replay * self.replay(given["unlabelled"]))
        return torch.stack(terms).sum()

    def mixup(self, mixed: Tensor, own: Tensor, other: Tensor, shares: Tensor) -> Tensor:
        """For inputs that hold these `shares` of their `own` class, and the rest of the `other`."""
        ((_, logits),) = self.forward([mixed])
        first, second = (
            functional.cross_entropy(logits, classes, reduction="none") for classes in (own, other)
        )
        return losses.mix(first, second, shares).mean()

    def _outputs(self, batches: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        if not self.recipe.joint_batches or len(batches) == 1:
            return self.forward(batches)
        sizes = [len(batch) for batch in batches]
        ((features, logits),) = self.forward([torch.cat(batches)])
        return list(zip(features.split(sizes), logits.split(sizes), strict=True))

    def _cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets, label_smoothing=self.recipe.smoothing)

    def _unlabelled_terms(self, rows: Tensor, features: Tensor, logits: Tensor) -> list[Tensor]:
        recipe, terms = self.recipe, []
        entropy = losses.diverse_entropy if recipe.entropy == "diverse" else losses.entropy
        if self.targets is not None:
            terms.append(recipe.beta_pseudo * self._cross_entropy(logits, self.targets[rows]))
        terms.append(recipe.beta_ent * entropy(logits))
        if recipe.beta_vpa and len(self.bank.features):
            terms.append(recipe.beta_vpa * losses.persistence(features, self.bank.features))
        return terms
