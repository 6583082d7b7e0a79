"""The device and number format to compute in."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from lftl.errors import LftlError

ModuleT = TypeVar("ModuleT", bound=nn.Module)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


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

    def tensor(self, array: np.typing.ArrayLike) -> torch.Tensor:
        tensor = torch.as_tensor(np.asarray(array))
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    @contextmanager
    def seeded(self, *seed: int) -> Iterator[np.random.Generator]:
        """Fix every draw in the block, and leave the caller's random state as it was."""
        rng = np.random.default_rng(seed)
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(int(rng.integers(2**63)))
            yield rng


def choose_runtime(device: str = "auto", precision: str = "auto") -> Runtime:
    chosen = _choose_device(device.lower())
    if chosen.type == "cpu":
        _keep_freed_memory()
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
    return torch.device(name)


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
