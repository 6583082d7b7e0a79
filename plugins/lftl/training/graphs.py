"""Replaying a training step as a CUDA graph, which spares launching its kernels one by one."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from lftl import ranks
from lftl.models.network import Network, is_stock
from lftl.training.runtime import Runtime

Step = Callable[[Mapping[str, Tensor]], None]
_WARM_UPS = 2  # also keeps a batch size that comes only once from being recorded
_MEMORY_SHARE = 1 / 3  # a graph holds a second copy of a step's memory


def replayed(step: Step, network: Network, runtime: Runtime) -> Step:
    """`step` must change only tensors, in place. Whatever else it reads is fixed by recording."""
    if runtime.device.type == "cuda" and is_stock(network) and not ranks.here().shared:
        return _Graphs(step)
    return step


class _Graphs:
    """One graph for each combination of shapes."""

    def __init__(self, step: Step) -> None:
        self._step, self._pool, self._recordable = step, torch.cuda.graph_pool_handle(), True
        self._runs: Counter[object] = Counter()
        self._graphs: dict[object, tuple[torch.cuda.CUDAGraph, dict[str, Tensor]]] = {}
        self._launched = [torch.cuda.Event(), torch.cuda.Event()]

    def __call__(self, tensors: Mapping[str, Tensor]) -> None:
        shapes = tuple((name, tensor.shape) for name, tensor in tensors.items())
        self._runs[shapes] += 1
        if shapes not in self._graphs and self._recordable and self._runs[shapes] > _WARM_UPS:
            self._record(shapes, tensors)
        if shapes in self._graphs:
            self._replay(*self._graphs[shapes], tensors)
        elif self._runs[shapes] == _WARM_UPS:
            self._recordable &= self._runs_without_the_host(tensors)
        else:
            self._step(tensors)

    def _runs_without_the_host(self, tensors: Mapping[str, Tensor]) -> bool:
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self._step(tensors)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        return not any("called a synchronizing" in str(warning.message) for warning in caught)

    def _record(self, shapes: object, tensors: Mapping[str, Tensor]) -> None:
        free, held = torch.cuda.mem_get_info()[0], torch.cuda.memory_reserved()
        if torch.cuda.max_memory_allocated() > _MEMORY_SHARE * (free + held):
            self._recordable = False
            return
        graph, static = torch.cuda.CUDAGraph(), {name: t.clone() for name, t in tensors.items()}
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            self._step(static)
        self._graphs[shapes] = graph, static

    def _replay(
        self, graph: torch.cuda.CUDAGraph, static: dict[str, Tensor], tensors: Mapping[str, Tensor]
    ) -> None:
        for name, tensor in tensors.items():
            static[name].copy_(tensor)
        graph.replay()
        # The host stays two steps ahead and no more, or waiting batches would pile up.
        self._launched.reverse()
        self._launched[0].synchronize()
        self._launched[0].record()
