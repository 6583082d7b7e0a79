"""The device and number format to compute in."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from lftl import ranks
from lftl.errors import LftlError

ModuleT = TypeVar("ModuleT", bound=nn.Module)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_BYTES_WORTH_A_STREAM = 1 << 20


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype  # of the backbone's arithmetic; weights, features and losses stay float32

    def place(self, module: ModuleT) -> ModuleT:
        module.to(self.device)
        for parameter in module.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        return module

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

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


def choose_runtime(device: str = "auto", precision: str = "auto") -> Runtime:
    chosen = _choose_device(device.lower())
    if chosen.type == "cpu":
        _keep_freed_memory()
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
    return Runtime(
        chosen, _native_dtype(chosen) if precision == "auto" else getattr(torch, precision)
    )


def _choose_device(name: str) -> torch.device:
    present = ["cpu"]
    if torch.cuda.is_available():
        present += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        present.append("mps")
    if name == "auto":
        name = "cuda" if "cuda" in present else "cpu"
    if name not in present:
        raise LftlError(
            f"There is no device {name!r} here. Choose from: auto, {', '.join(present)}."
        )
    if name == "cuda":
        own = ranks.here().local_rank % torch.cuda.device_count()
        return torch.device(name, own if ranks.here().shared else torch.cuda.current_device())
    return torch.device(name)


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _native_dtype(device: torch.device) -> torch.dtype:
    """Emulated half precision is slower than float32, so only native formats count."""
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


@cache
def _keep_freed_memory() -> None:
    """glibc returns each large buffer to the system, and faulting it back in costs a step half."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
