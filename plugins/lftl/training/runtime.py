"""Computing on a device: moving tensors, mixed precision and random state."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from lftl.models.network import is_stock
from lftl.training.winograd import Winograd

ModuleT = TypeVar("ModuleT", bound=nn.Module)
_BYTES_WORTH_A_STREAM = 1 << 20


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype  # of the backbone's arithmetic; weights, features and losses stay float32

    @property
    def kind(self) -> tuple[str, torch.dtype]:
        """For the keys of a cache, which ranks on different cards share."""
        return self.device.type, self.dtype

    @property
    def layout(self) -> torch.memory_format:
        """Channels last is faster, but on mps older torch gets its batch norm gradients wrong."""
        return torch.contiguous_format if self.device.type == "mps" else torch.channels_last

    def place(self, module: ModuleT) -> ModuleT:
        module.to(self.device)
        for parameter in module.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=self.layout)
        return module

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def training(self, network: nn.Module) -> AbstractContextManager[object]:
        """For a forward pass with gradients. Winograd's method is known to pay only with AVX2."""
        is_avx2 = self.device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"
        # A user's layers may run again in the backward pass, and must then do as they did.
        if is_avx2 and self.dtype == torch.float32 and is_stock(network):
            return Winograd()
        return self.autocast()

    def staging(self, *shape: int) -> Tensor:
        """Host bytes that `tensor` can send without another copy."""
        return torch.empty(shape, dtype=torch.uint8, pin_memory=self.device.type == "cuda")

    def tensor(self, array: Tensor | np.typing.ArrayLike) -> Tensor:
        """On the device. The host does not wait, and a GPU computes on while the bytes travel."""
        tensor = torch.as_tensor(array)
        if self.device.type != "cuda":
            return tensor.to(self.device)
        if tensor.nbytes < _BYTES_WORTH_A_STREAM:
            return tensor.pin_memory().to(self.device, non_blocking=True)
        computing, copying = torch.cuda.current_stream(self.device), _copy_stream(self.device)
        with torch.cuda.stream(copying):
            tensor = tensor.pin_memory().to(self.device, non_blocking=True)
        computing.wait_stream(copying)
        tensor.record_stream(computing)
        return tensor

    def download(self, tensor: Tensor) -> Callable[[], Tensor]:
        """Start a copy to the host. Calling the result waits for it, and for no later work."""
        if self.device.type != "cuda":
            return tensor.cpu
        copy, arrived = tensor.to("cpu", non_blocking=True), torch.cuda.Event()
        arrived.record()

        def wait() -> Tensor:
            arrived.synchronize()
            return copy

        return wait

    def spare_bytes(self) -> int:
        """How much of the device's memory a table may take to save reading it again."""
        return (
            torch.cuda.mem_get_info(self.device)[0] // 4 if self.device.type == "cuda" else 1 << 29
        )

    @contextmanager
    def seeded(self, *seed: int) -> Iterator[np.random.Generator]:
        """Fix every draw in the block, and leave the caller's random state as it was."""
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            yield self.reseed(*seed)

    def reseed(self, *seed: int) -> np.random.Generator:
        """Only this device's generators: `torch.manual_seed` takes as long as a small step."""
        rng = np.random.default_rng(seed)
        torch.default_generator.manual_seed(first := int(rng.integers(2**63)))
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(first)
        return rng


def is_out_of_memory(error: Exception) -> bool:
    """On mps it is a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error)


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
