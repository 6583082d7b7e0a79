"""State dicts from files, without running any code in them."""

import argparse
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from lftl.errors import LftlError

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
    try:
        if path.suffix.lower() == ".safetensors":
            content = safetensors.torch.load_file(path)
        else:
            with torch.serialization.safe_globals(_HARMLESS):
                content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise LftlError(
            f"{path} is not a file of plain weights, and lftl never unpickles code. Where the "
            "model loads, save torch.save(model.state_dict(), 'weights.pt')."
        ) from None
    except Exception as error:  # a damaged file can fail anywhere in either loader
        raise LftlError(f"{path} cannot be read as weights: {str(error)[:200]}") from None
    return {key.replace("_orig_mod.", ""): value for key, value in _unwrap(content, path).items()}


def _unwrap(content: Any, path: Path) -> Mapping[str, Tensor]:
    if isinstance(content, Mapping) and content:
        if all(isinstance(value, Tensor) for value in content.values()):
            return content
        for key in _WRAPPERS:
            if isinstance(content.get(key), Mapping):
                return _unwrap(content[key], path)
    raise LftlError(f"{path} holds no state dict, bare or under {', '.join(_WRAPPERS)}.")


def without_prefix(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Drop what wrappers put before every key, such as `module.` or `model.`."""
    while len({key.partition(".")[0] for key in state}) == 1 and all(
        k.count(".") > 1 for k in state
    ):
        state = {key.partition(".")[2]: value for key, value in state.items()}
    return dict(state)
