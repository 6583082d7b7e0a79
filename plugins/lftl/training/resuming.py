"""Working through a training's tasks so that it can stop anywhere and go on the same."""

import logging
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from lftl import ranks
from lftl.errors import LftlError
from lftl.store.savepoints import Savepoint
from lftl.training.runtime import Runtime, is_out_of_memory

Task = Callable[[np.random.Generator], None]
log = logging.getLogger(__name__)


def run_resumably(
    tasks: Iterable[Task],
    state: Mapping[str, Tensor],
    savepoint: Savepoint | None,
    runtime: Runtime,
    rng: np.random.Generator,
) -> None:
    """`state` holds every tensor that tasks change. Each task gets random draws of its own."""
    seed, rank = int(rng.spawn(1)[0].integers(2**63)), ranks.here().rank
    resumed = done = _restore(state, savepoint) if savepoint else 0
    savepoint = None if rank else savepoint
    for number, task in enumerate(tasks):
        if number < resumed:
            continue
        try:
            task(runtime.reseed(seed, number, rank))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise LftlError(
                "A training step does not fit the device's memory. Lower batch_size and "
                "labelled_batch_size (or source_batch_size) with --set."
            ) from None
        done += 1
        if savepoint and savepoint.is_due():
            _save(state, done, savepoint)
    if savepoint and done > resumed and savepoint.exists():  # a long pass may follow
        _save(state, done, savepoint)


def _save(state: Mapping[str, Tensor], done: int, savepoint: Savepoint) -> None:
    arrays = {name: tensor.detach().cpu().numpy() for name, tensor in state.items()}
    savepoint.save({**arrays, "done": np.array(done)})


def _restore(state: Mapping[str, Tensor], savepoint: Savepoint) -> int:
    saved = ranks.once(savepoint.load)
    if saved is None:
        return 0
    log.info("Going on from the saved progress of an earlier attempt.")
    for name, tensor in state.items():
        tensor.detach().copy_(torch.from_numpy(saved[name]))
    return int(saved["done"])
