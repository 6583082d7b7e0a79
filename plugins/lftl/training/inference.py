"""Passes over a pool without training."""

import logging
from collections.abc import Callable, Iterator
from itertools import chain, pairwise

import numpy as np
import torch
from torch import Tensor, nn

from lftl import ranks
from lftl.errors import LftlError
from lftl.models.frozen import frozen_copy, plain_copy
from lftl.models.network import Network
from lftl.training.inputs import Inputs
from lftl.training.runtime import Runtime, is_out_of_memory
from lftl.utils import progress
from lftl.utils.arrays import Floats, Rows, blocks

Forward = Callable[[Tensor], Tensor]
_TOLERANCE, _HALF_TOLERANCE = 1e-3, 0.1  # half precision alone moves features by a few percent
log = logging.getLogger(__name__)


def prepared(backbone: nn.Module, runtime: Runtime) -> Forward:
    """The backbone as it is now, on the tuned path if that gives the plain one's outputs."""
    return _Checked(plain_copy(backbone), runtime)


class _Checked:
    """Tuning traces a model's code and calls private kernels, so the first input tests it."""

    def __init__(self, plain: nn.Module, runtime: Runtime) -> None:
        self._module, self._runtime, self._is_chosen = runtime.place(plain), runtime, False

    def __call__(self, inputs: Tensor) -> Tensor:
        with self._runtime.autocast():
            if not self._is_chosen:
                self._choose(inputs[:1])
            return self._module(inputs)

    def _choose(self, sample: Tensor) -> None:
        runtime, expected = self._runtime, self._module(sample).float()
        share = _TOLERANCE if runtime.dtype == torch.float32 else _HALF_TOLERANCE
        try:
            tuned = runtime.place(frozen_copy(self._module, runtime.dtype, runtime.device))
            found = tuned(sample)
            if (
                found.shape != expected.shape
                or not (found - expected).norm() <= share * expected.norm()
            ):
                raise ValueError("its outputs differ")
        except Exception as error:  # a kernel or the model's own code may raise anything
            if is_out_of_memory(error):
                raise
            log.debug("The tuned path is not used: %s", error)
        else:
            self._module = tuned
        self._is_chosen = True


def run_batches(
    forward: Forward, inputs: Inputs, rows: Rows, runtime: Runtime, description: str | None = None
) -> Iterator[tuple[Rows, Tensor]]:
    """Some rows and their outputs, on the host, in order. Ranks take turns, and all get all."""
    inputs.prepare(rows)
    place, size, run = ranks.here(), inputs.pass_batch_size, _Runner(forward, inputs, runtime)
    turns = [rows[block] for block in blocks(len(rows), size * place.world)]
    started = (run(turn[place.rank * size :][:size]) for turn in turns)
    with progress.task(description or "", len(rows) if description else 0) as advance:
        # The next batch is started first, so that a GPU works while this one is handed on.
        for turn, (fetches, _) in zip(turns, pairwise(chain(started, [[]])), strict=True):
            outputs = ranks.gathered([fetch() for fetch in fetches])
            yield turn, torch.cat([output for of_rank in outputs for output in of_rank])
            advance(len(turn))


def outputs_of(
    forward: Forward, inputs: Inputs, rows: Rows, runtime: Runtime, description: str | None = None
) -> Floats:
    """One float32 row for each of at least one row."""
    table, done = None, 0
    for batch, output in run_batches(forward, inputs, rows, runtime, description):
        if table is None:
            table = np.empty((len(rows), output.shape[1]), np.float32)
        table[done : done + len(batch)] = output.float().numpy()
        done += len(batch)
    assert table is not None
    return table


def infer(
    network: Network, inputs: Inputs, rows: Rows, runtime: Runtime, description: str | None = None
) -> tuple[Floats, Floats]:
    """(features, logits) of the rows, in eval mode."""
    # A float32 product rounds differently by its batch, which the cache would then remember.
    exact = torch.float32 if runtime.device.type == "mps" else torch.float64
    neck, classifier = (plain_copy(part).to(exact) for part in (network.neck, network.classifier))
    backbone = prepared(network.backbone, runtime)

    def forward(images: Tensor) -> Tensor:
        features = neck(backbone(images).to(exact))
        return torch.hstack([features, classifier(features)]).float()

    both = outputs_of(forward, inputs, rows, runtime, description)
    width = network.classifier.weight.shape[1]
    return both[:, :width], both[:, width:]


class _Runner:
    """Starts a batch, in pieces as small as the device's memory has turned out to need."""

    def __init__(self, forward: Forward, inputs: Inputs, runtime: Runtime) -> None:
        self._forward, self._inputs, self._runtime = forward, inputs, runtime
        self._size = inputs.pass_batch_size

    def __call__(self, rows: Rows) -> list[Callable[[], Tensor]]:
        while self._size:
            try:
                return [self._start(rows[piece]) for piece in blocks(len(rows), self._size)]
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                self._size = min(self._size, len(rows)) // 2
                log.debug("Out of memory: the pass goes on with batches of %d.", self._size)
        raise LftlError(
            "One image does not fit the device's memory. Free some, or use --device cpu."
        )

    def _start(self, rows: Rows) -> Callable[[], Tensor]:
        count = len(rows)
        if self._runtime.device.type == "cuda":  # cuDNN plans anew for every batch size
            rows = np.resize(rows, min(self._size, 1 << (count - 1).bit_length()))
        with torch.no_grad():
            return self._runtime.download(self._forward(self._inputs.batch(rows))[:count])
