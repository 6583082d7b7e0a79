"""Learning the teacher's class probabilities."""

from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn import functional

from lftl.errors import LftlError
from lftl.training.objectives.base import Context, Output, Position
from lftl.training.objectives.vpa import Vpa
from lftl.utils.arrays import Floats


class Distillation(Vpa):
    """`beta_pseudo` times the cross-entropy to pseudo-labels, and any of VPA's terms."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.pseudo_labels = nn.Buffer(context.runtime.tensor(self.first_pseudo_labels()).clone())

    def first_pseudo_labels(self) -> Floats:
        """(N, C) probabilities."""
        if self.context.targets is None:
            raise LftlError("Distillation needs the teacher. Add --set pseudo_labels=propagation.")
        return self.context.targets

    def loss(self, outputs: Mapping[str, Output], position: Position) -> Tensor:
        _, logits, rows = outputs["pool"]
        misfit = functional.cross_entropy(
            logits, self.pseudo_labels[rows], label_smoothing=self.recipe.smoothing
        )
        return self.recipe.beta_pseudo * misfit + super().loss(outputs, position)
