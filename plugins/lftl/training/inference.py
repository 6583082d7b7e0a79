"""Passes over a pool without training."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from lftl import progress
from lftl.arrays import Floats, Rows, blocks
from lftl.models.frozen import frozen_copy
from lftl.models.network import Network
from lftl.training.inputs import Inputs
from lftl.training.runtime import Runtime

T = TypeVar("T")


def prepared(backbone: nn.Module, runtime: Runtime) -> Callable[[Tensor], Tensor]:
    """The backbone as it is now, on the tuned path."""
    frozen = runtime.place(frozen_copy(backbone, runtime.dtype, runtime.device))

    def forward(inputs: Tensor) -> Tensor:
        with runtime.autocast():
            return frozen(inputs)

    return forward


def run_batches(
    forward: Callable[[Tensor], T], inputs: Inputs, rows: Rows, description: str | None = None
) -> Iterator[tuple[Rows, T]]:
    with progress.task(description or "", len(rows) if description else 0) as advance:
        for block in blocks(len(rows), inputs.pass_batch_size):
            with torch.no_grad():
                output = forward(inputs.batch(rows[block]))
            yield rows[block], output
            advance(len(rows[block]))


def infer(
    network: Network, inputs: Inputs, rows: Rows, runtime: Runtime, description: str | None = None
) -> tuple[Floats, Floats]:
    """(features, logits) of the rows, in eval mode."""
    backbone, head = prepared(network.backbone, runtime), network.head().eval()
    classes, width = network.classifier.weight.shape
    features = np.empty((len(rows), width), np.float32)
    logits = np.empty((len(rows), classes), np.float32)
    done = 0
    for batch, outputs in run_batches(lambda x: head(backbone(x)), inputs, rows, description):
        for table, output in zip((features, logits), outputs, strict=True):
            table[done : done + len(batch)] = output.cpu().numpy()
        done += len(batch)
    return features, logits
