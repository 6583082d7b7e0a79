"""Choosing the device and the number format."""

import torch

from lftl import ranks
from lftl.errors import LftlError
from lftl.training.runtime import Runtime
from lftl.utils.memory import keep_freed_memory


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
        name = "cuda" if "cuda" in present else "cpu"
    if name not in present:
        raise LftlError(
            f"There is no device {name!r} here. Choose from: auto, {', '.join(present)}."
        )
    if name == "cuda":
        own = ranks.here().local_rank % torch.cuda.device_count()
        return torch.device(name, own if ranks.here().shared else torch.cuda.current_device())
    return torch.device(name)


def _native_dtype(device: torch.device) -> torch.dtype:
    """Emulated half precision is slower than float32, so only native formats count."""
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32
