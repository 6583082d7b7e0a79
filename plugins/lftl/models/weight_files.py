"""State dicts from files, without running any code in them."""

import argparse
import logging
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from lftl.errors import LftlError, shortened, some_of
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
_AS_ONNX = "and import that file, which lets lftl adapt the last layer."
_KERAS = f"is a Keras or TensorFlow model. Convert it to ONNX, as tf2onnx does, {_AS_ONNX}"
_FASTAI = (
    "is from fastai. Import the module from Python with import_model(learn.model), or name the "
    "code that builds it with --module."
)
_BY_SUFFIX = {
    **dict.fromkeys((".h5", ".hdf5", ".keras", ".pb", ".tflite"), _KERAS),
    ".pt2": "is an exported program, which can run code. If you trust it, give it as --module.",
}
_BY_PACKAGE = {
    "ultralytics": f"is from Ultralytics. Run `yolo export format=onnx` on it, {_AS_ONNX}",
    "fastai": _FASTAI,
}
_PICKLED = (
    "is not a file of plain weights, and lftl never unpickles code. Where the model loads, save "
    "torch.save(model.state_dict(), 'weights.pt')."
)
log = logging.getLogger(__name__)


class _Inert:
    """Stands in for any class or function that a file names, and does nothing."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _InertMapping:
    """The same, for those that may be filled like a dict, which torch allows only for its own."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def read_state_dict(path: Path, key: str | None = None) -> tuple[dict[str, Tensor], str | None]:
    """The weights in a state dict, training checkpoint or safetensors file.

    `key` chooses among several state dicts. One that names none is given back, as a prefix.
    """
    if not path.is_file():
        raise LftlError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    if advice := _BY_SUFFIX.get(path.suffix.lower()):
        raise LftlError(f"{path} {advice}")
    content, classes = _load(path)
    if isinstance(content, Mapping) and isinstance(content.get(key), Mapping):
        content, key = content[key], None
    state = {str(name): tensor for name, tensor in _unwrap(content, path, classes).items()}
    # A tensor can repeat one stored number, and so declare any shape.
    if max(tensor.numel() for tensor in state.values()) > path.stat().st_size:
        raise LftlError(f"{path} declares more weights than it holds. Save the model again.")
    return state, key


def _load(path: Path) -> tuple[Any, list[str]]:
    """The content, and the names of the classes and functions that were left out of it."""
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path), []
        entries, most = _zip_entries(path), _MOST_INFLATION * path.stat().st_size
        if any(entry.filename.endswith("/constants.pkl") for entry in entries):
            raise LftlError(f"{path} is TorchScript, so it {_PICKLED}")
        if sum(entry.file_size for entry in entries) > most:
            raise ValueError("it is compressed, which torch.save never does")
        # Even plain data can ask for any amount of memory, as bytearray(10**11) does.
        with torch.serialization.safe_globals(_HARMLESS), memory_capped(most + _SPARE_BYTES):
            names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if entries else []
            for package in sorted(_BY_PACKAGE.keys() & {name.partition(".")[0] for name in names}):
                raise LftlError(f"{path} {_BY_PACKAGE[package]}")
            stand_ins = [(_Inert if n.startswith("numpy") else _InertMapping, n) for n in names]
            with torch.serialization.safe_globals(list(stand_ins)):
                return torch.load(path, map_location="cpu", weights_only=True), names
    except LftlError:
        raise
    except MemoryError:
        raise LftlError(f"{path} asks for more memory than it may. Save the model again.") from None
    except pickle.UnpicklingError:
        raise LftlError(f"{path} {_PICKLED}") from None
    except Exception as error:  # a damaged file can fail anywhere in either loader
        raise LftlError(f"{path} cannot be read as weights: {shortened(str(error))}") from None


def _zip_entries(path: Path) -> list[zipfile.ZipInfo]:
    """None for torch's older format, which is no zip."""
    with path.open("rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"  # torch's own test
        return zipfile.ZipFile(file).infolist() if is_zip else []


def _unwrap(content: Any, path: Path, classes: Sequence[str]) -> Mapping[object, Tensor]:
    for _ in range(_DEEPEST_WRAPPING):  # a pickle can hold itself
        if not isinstance(content, Mapping) or _is_state_dict(content):
            break
        usual = [key for key in _WRAPPERS if isinstance(content.get(key), Mapping) and content[key]]
        others = [str(key) for key, value in content.items() if _is_state_dict(value)]
        if not usual and len(others) > 1:
            raise LftlError(f"{path} holds weights under {some_of(others)}. Choose one with --key.")
        chosen = next(iter(usual or others), None)
        if averaged := [key for key in others if key != chosen and "ema" in key.lower()]:
            log.info(
                "The weights under %r are taken. --key %s takes the averaged ones.",
                chosen,
                averaged[0],
            )
        content = content.get(chosen)
    if _is_state_dict(content):
        return content
    if any(name.startswith("torch.nn.") for name in classes):
        raise LftlError(f"{path} {_PICKLED}")
    raise LftlError(f"{path} holds no state dict, bare or under {', '.join(_WRAPPERS)}.")


def _is_state_dict(content: object) -> bool:
    values = content.values() if isinstance(content, Mapping) else ()
    return len(values) > 0 and all(isinstance(value, Tensor) for value in values)


def refuse_fastai(path: Path, state: Mapping[str, Tensor]) -> None:
    """Its models are a numbered body and a numbered head, which no library builds."""
    if {"0.0.weight", "1.2.running_mean"} <= state.keys():
        raise LftlError(f"{path} {_FASTAI}")
