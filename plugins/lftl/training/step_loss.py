"""What a step minimises: the labelled images' cross-entropy, the objective, and replay."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from lftl.models.network import Network
from lftl.training import losses
from lftl.training.objectives.base import Objective, Output, Position, View
from lftl.training.replay import Rehearsal
from lftl.training.runtime import Runtime


def training_forward(
    network: Network, batch: Tensor, runtime: Runtime, eval_mode: bool = False
) -> tuple[Tensor, Tensor]:
    """(features, logits). One image has no batch statistics, so it always runs in eval mode."""
    with runtime.training(network):
        return network.train(len(batch) > 1 and not eval_mode)(batch)


@dataclass(frozen=True)
class StepLoss:
    objective: Objective
    replay: Callable[[Tensor], Tensor] | None = None  # a loss on unlabelled inputs
    rehearsal: Rehearsal | None = None

    def __call__(
        self,
        views: Mapping[str, View],
        labelled: View | None,
        source: View | None,
        position: Position,
        kept: View | None = None,
    ) -> Tensor:
        """The targets of `labelled` are its anchors and classes, (2, B).

        Those of `source` are classes, and those of `kept` are probabilities.
        """
        recipe, terms = self.objective.recipe, []
        outputs = iter(self._outputs([*views.values(), *filter(None, (labelled, source, kept))]))
        unlabelled = {name: next(outputs) for name in views}
        if labelled:
            features, logits, (anchors, classes) = next(outputs)
            self.objective.context.bank.update(anchors, features)
            terms.append(recipe.beta_labels * self._cross_entropy(logits, classes))
        if source:
            terms.append(recipe.beta_source * self._cross_entropy(*next(outputs)[1:]))
        if kept and self.rehearsal:
            terms.append(recipe.beta_keep * self.rehearsal.loss(kept.inputs, *next(outputs)))
        if views:
            terms.append(self.objective.loss(unlabelled, position))
            if self.replay:
                terms.append(recipe.beta_replay * self.replay(next(iter(views.values())).inputs))
        return torch.stack(terms).sum()

    def mixup(self, mixed: Tensor, own: Tensor, other: Tensor, shares: Tensor) -> Tensor:
        """For inputs that hold these `shares` of their `own` class, and the rest of the `other`."""
        _, logits = self._forward(mixed)
        first, second = (
            functional.cross_entropy(logits, classes, reduction="none") for classes in (own, other)
        )
        return losses.mix(first, second, shares).mean()

    def _outputs(self, views: list[View]) -> list[Output]:
        if not self.objective.recipe.joint_batches or len(views) == 1:
            with self.objective.context.runtime.autocast():  # casts the weights once for all
                return [Output(*self._forward(view.inputs), view.targets) for view in views]
        batches, targets = zip(*views, strict=True)
        sizes = [len(batch) for batch in batches]
        features, logits = self._forward(torch.cat(batches))
        return list(map(Output, features.split(sizes), logits.split(sizes), targets))

    def _forward(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        context = self.objective.context
        eval_mode = context.recipe.freeze_batch_norm
        return training_forward(context.network, batch, context.runtime, eval_mode)

    def _cross_entropy(self, logits: Tensor, classes: Tensor) -> Tensor:
        smoothing = self.objective.recipe.smoothing
        return functional.cross_entropy(logits, classes, label_smoothing=smoothing)
