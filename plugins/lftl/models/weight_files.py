"""State dicts from files, without running any code in them."""

import argparse
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from lftl.errors import LftlError
from lftl.utils.memory import memory_capped

_DEEPEST_WRAPPING = 5
_MOST_INFLATION = 4  # real weights hardly compress
_SPARE_BYTES = 2_000_000_000
_WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "network", "model_state")
# Plain data that training scripts save beside the weights.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    np.float64(0).__reduce__()[0],
    np.dtype,
    *(type(np.dtype(code)) for code in ("f4", "f8", "i4", "i8")),
]


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """The weights in a state dict, training checkpoint or safetensors file."""
    if not path.is_file():
        raise LftlError(f"{path} does not exist.")
    state = _unwrap(_load(path), path)
    # A tensor can repeat one stored number, and so declare any shape.
    if max(tensor.numel() for tensor in state.values()) > path.stat().st_size:
        raise LftlError(f"{path} declares more weights than it holds. Save the model again.")
    return {str(key).replace("_orig_mod.", ""): value for key, value in state.items()}


def _load(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        if _unzipped_size(path) > (most := _MOST_INFLATION * path.stat().st_size):
            raise ValueError("it is compressed, which torch.save never does")
        # Even plain data can ask for any amount of memory, as bytearray(10**11) does.
        with torch.serialization.safe_globals(_HARMLESS), memory_capped(most + _SPARE_BYTES):
            return torch.load(path, map_location="cpu", weights_only=True)
    except MemoryError:
        raise LftlError(f"{path} asks for more memory than it may. Save the model again.") from None
    except pickle.UnpicklingError:
        raise LftlError(
            f"{path} is not a file of plain weights, and lftl never unpickles code. Where the "
            "model loads, save torch.save(model.state_dict(), 'weights.pt')."
        ) from None
    except Exception as error:  # a damaged file can fail anywhere in either loader
        raise LftlError(f"{path} cannot be read as weights: {str(error)[:200]}") from None


def _unzipped_size(path: Path) -> int:
    """Nothing for torch's older format, which is no zip."""
    with path.open("rb") as file:
        if file.read(4) != b"PK\x03\x04":  # torch's own test
            return 0
        return sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())


def _unwrap(content: Any, path: Path) -> Mapping[object, Tensor]:
    for _ in range(_DEEPEST_WRAPPING):  # a pickle can hold itself
        if not isinstance(content, Mapping) or not content:
            break
        if all(isinstance(value, Tensor) for value in content.values()):
            return content
        inner = [content.get(key) for key in _WRAPPERS]
        content = next((value for value in inner if isinstance(value, Mapping)), None)
    raise LftlError(f"{path} holds no state dict, bare or under {', '.join(_WRAPPERS)}.")


def without_prefix(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Drop what wrappers put before every key, such as `module.` or `model.`."""
    while len({key.partition(".")[0] for key in state}) == 1 and all(
        k.count(".") > 1 for k in state
    ):
        state = {key.partition(".")[2]: value for key, value in state.items()}
    return dict(state)
