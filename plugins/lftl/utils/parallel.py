"""Spreading independent jobs over the processor's cores."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
_MOST = 32  # bounds memory when each decodes a very large picture
_IDLE_SECONDS = 3  # so that none outlives a command that was killed


@cache
def worker_count() -> int:
    from joblib import cpu_count  # heeds affinity and a container's quota

    return min(cpu_count(), _MOST)


def in_parallel(
    function: Callable[..., T], jobs: Iterable[tuple[Any, ...]], *, processes: bool
) -> Iterator[T]:
    """The results in order. Processes take half a second to start, but share no lock."""
    from joblib import Parallel, delayed

    options = (
        {"backend": "loky", "idle_worker_timeout": _IDLE_SECONDS}
        if processes
        else {"backend": "threading"}
    )
    parallel = Parallel(worker_count(), return_as="generator", batch_size=1, **options)
    return parallel(delayed(function)(*job) for job in jobs)
