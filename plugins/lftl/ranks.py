"""Several processes under torchrun.

Rank 0 runs the command, and so is the only one to print or to write an output. The others wait
for it to hand out a pass or a training, which all of them then run together.
"""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, NamedTuple, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_PATIENCE = timedelta(days=7)  # torchrun ends all ranks when one dies, so waiting is no fault


class Place(NamedTuple):
    rank: int = 0
    world: int = 1  # the number of ranks
    local_rank: int = 0  # on this machine
    shared: bool = False  # whether there is a process group, even if of one


_ALONE = Place()
_idle: ContextVar[Place | None] = ContextVar("idle", default=None)
_working: ContextVar[Place] = ContextVar("working", default=_ALONE)


def here() -> Place:
    """This process's place in the work in hand. Outside `everywhere`, it is alone."""
    return _working.get()


def lead(work: Callable[[], T]) -> T | None:
    """Run `work`. Under torchrun, only rank 0 does; the others help it, then return None."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return work()
    # Imported later, this keeps the group alive, and its threads can abort the exiting process.
    import torch.distributed.nn
    from torch import distributed

    rank, world, local_rank, neighbours = (
        int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    )
    # NCCL needs a GPU for each rank.
    nccl = distributed.is_nccl_available() and torch.cuda.device_count() >= neighbours
    distributed.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo", timeout=_PATIENCE)
    _idle.set(Place(rank, world, local_rank, shared=True))
    try:
        while rank and (job := _broadcast(None)):
            _run(*job)
        return None if rank else work()
    finally:
        if _idle.get():  # not after a job that failed, in which others may still be waiting
            if not rank:
                _broadcast(None)
            _idle.set(None)
            gc.collect()  # a finished training may hold the group too
            distributed.destroy_process_group()


def everywhere(function: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Call `function` on every rank, and give this rank's result."""
    if not _idle.get():
        return function(*arguments, **options)
    _broadcast((function, arguments, options))
    return _run(function, arguments, options)


def alone() -> AbstractContextManager[None]:
    """For work that the other ranks know nothing of."""
    return _working_as(_ALONE)


def gathered(value: T) -> list[T]:
    """Every rank's `value`, by rank. It waits for them all."""
    if not here().shared:
        return [value]
    from torch import distributed

    values: list[Any] = [None] * here().world
    distributed.all_gather_object(values, value)
    return values


def once(function: Callable[[], T]) -> T:
    """Rank 0's result of `function`, which the others wait for."""
    return _broadcast(None if here().rank else function()) if here().shared else function()


def _run(function: Callable[..., T], arguments: tuple[Any, ...], options: dict[str, Any]) -> T:
    place = _idle.get()
    assert place
    _idle.set(None)
    with _working_as(place):
        result = function(*arguments, **options)
    _idle.set(place)
    return result


@contextmanager
def _working_as(place: Place) -> Iterator[None]:
    token = _working.set(place)
    try:
        yield
    finally:
        _working.reset(token)


def _broadcast(value: Any) -> Any:
    from torch import distributed

    box = [value]
    distributed.broadcast_object_list(box)
    return box[0]
