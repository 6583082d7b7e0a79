"""The protocol that every objective follows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from lftl.config.settings import Recipe
from lftl.models.network import Network
from lftl.training.bank import AnchorBank
from lftl.training.inference import infer
from lftl.training.inputs import Inputs
from lftl.training.runtime import Runtime
from lftl.utils.arrays import Floats, Rows


@dataclass(frozen=True)
class Context:
    """What one training works on: a pool of N images, of which M are labelled."""

    network: Network
    inputs: Inputs
    labelled: Rows  # (M,) pool rows; the bank's anchors are in this order
    classes: Rows  # (M,)
    unlabelled: Rows  # the other pool rows that steps may see
    bank: AnchorBank
    recipe: Recipe
    runtime: Runtime
    first_outputs: Callable[[], tuple[Floats, Floats]]  # (N, D) features and (N, C) logits
    targets: Floats | None = None  # (N, C), if the recipe has the teacher

    def outputs(self, description: str | None = None) -> tuple[Floats, Floats]:
        """The network's present features and logits, from one pass over the pool."""
        rows = np.arange(len(self.inputs))
        return infer(self.network, self.inputs, rows, self.runtime, description)


class Position(NamedTuple):
    """Where a training stands."""

    epoch: int = 0
    epochs: int = 1
    progress: float = 0.0  # the share of all steps that is done


class View(NamedTuple):
    """A batch for the network, and what the loss needs to know about each of its inputs."""

    inputs: Tensor
    targets: Tensor


class Output(NamedTuple):
    """The network's result for a view, with that view's `targets`."""

    features: Tensor  # (B, D)
    logits: Tensor  # (B, C)
    targets: Tensor


class Objective(nn.Module, ABC):
    """A loss on unlabelled images. The trainer adds the cross-entropy of the labelled ones.

    Its parameters are trained with the network's. Its parameters and buffers are saved, so a
    resumed training is exact if all that changes is in them, and changes in place.
    """

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context, self.recipe = context, context.recipe

    def start_epoch(self, position: Position) -> None:
        """Called before each epoch's steps."""

    def views(self, rows: Rows, position: Position, rng: np.random.Generator) -> dict[str, View]:
        """A step's batches by name. By default `pool`: the augmented images and their `rows`."""
        context = self.context
        return {"pool": View(context.inputs.batch(rows, rng), context.runtime.tensor(rows))}

    @abstractmethod
    def loss(self, outputs: Mapping[str, Output], position: Position) -> Tensor:
        """A scalar, from the outputs of each view."""
