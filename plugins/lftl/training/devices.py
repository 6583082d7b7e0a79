"""Choosing the device and the number format."""

import logging
import re
from functools import cache

import torch

from lftl import ranks
from lftl.errors import LftlError
from lftl.training.runtime import Runtime
from lftl.utils.memory import keep_freed_memory

log = logging.getLogger(__name__)


def choose_runtime(device: str = "auto", precision: str = "auto") -> Runtime:
    """The runtime for a `--device` name and a `precision` setting."""
    chosen = _choose_device(str(device).lower())
    if chosen.type == "cpu":
        keep_freed_memory()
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
        name = "cuda" if "cuda" in present and _has_kernels(_own_card(None)) else "cpu"
    if name not in present:
        raise LftlError(
            f"There is no device {name!r} here. Choose from: auto, {', '.join(present)}."
        )
    device = torch.device(name)
    return torch.device("cuda", _own_card(device.index)) if device.type == "cuda" else device


def _own_card(first: int | None) -> int:
    """The ranks of a machine take the cards from the `first` on."""
    if not ranks.here().shared:
        return torch.cuda.current_device() if first is None else first
    return ((first or 0) + ranks.here().local_rank) % torch.cuda.device_count()


@cache  # so that it warns once
def _has_kernels(card: int) -> bool:
    """torch calls a card available even if its build is too new for it."""
    major, minor = torch.cuda.get_device_capability(card)
    built = re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    if not built or 10 * major + minor >= min(map(int, built)):  # AMD's names say nothing
        return True
    log.warning(
        "The CPU is used, because this build of torch has no kernels for the GPU, which is "
        "sm_%d%d. To use the GPU, install a build for an older CUDA.",
        major,
        minor,
    )
    return False


def _native_dtype(device: torch.device) -> torch.dtype:
    """Emulated half precision is slower than float32, so only native formats count."""
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32
