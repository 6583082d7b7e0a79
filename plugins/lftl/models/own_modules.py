"""Architectures that are the user's own code. A checkpoint holds their weights, never that code."""

import copy
import pkgutil
import runpy
import sys
from itertools import chain
from pathlib import Path
from types import CodeType

from torch import nn

from lftl.errors import LftlError, shortened
from lftl.models.programs import load_program
from lftl.utils.arrays import digest

ModuleSource = nn.Module | str | Path  # or `package:build`, `file.py:build` or `program.pt2`
_registered: dict[str, nn.Module] = {}


def load_module(source: ModuleSource) -> nn.Module:
    """Runs the code that `source` names, so it must come from the user and not from a file."""
    if isinstance(source, nn.Module):
        return source
    if not isinstance(source, str | Path):
        raise LftlError(f"The module is a {type(source).__name__}, but must be an nn.Module.")
    if str(source).lower().endswith(".pt2"):
        return load_program(Path(source).expanduser())
    place, _, name = str(source).rpartition(":")
    if not place:
        raise LftlError(f"--module is {source}, but must be like my_package:build or model.pt2.")
    if "" not in sys.path:
        sys.path.append("")  # an installed command does not look in the working folder
    try:
        is_file = place.endswith(".py")
        found = runpy.run_path(place)[name] if is_file else pkgutil.resolve_name(str(source))
        module = found if isinstance(found, nn.Module) else found()
    except Exception as error:  # the user's code may raise anything
        raise LftlError(
            f"{source} gives no model ({type(error).__name__}: {shortened(str(error))}). "
            "Name a class or a function that builds it without arguments."
        ) from None
    if not isinstance(module, nn.Module):
        raise LftlError(f"{source} gives a {type(module).__name__}, but must give an nn.Module.")
    return module


def register_module(module: ModuleSource) -> str:
    """Make an architecture known to this process."""
    module = load_module(module)
    shapes = [(key, tuple(tensor.shape)) for key, tensor in module.state_dict().items()]
    family = f"{type(module).__name__}-{digest(repr(shapes).encode()):016x}"
    name = f"{family}+{code_digest(module):016x}"
    _registered[name] = _registered[family] = copy.deepcopy(module).cpu().float()
    return name


def registered_module(name: str) -> nn.Module:
    """The one with this very code or, as code gets edited, the latest with its class and shapes."""
    for key in (name, name.partition("+")[0]):
        if key in _registered:
            return _registered[key]
    raise LftlError(
        f"This checkpoint's architecture, {name}, is your own class, and a checkpoint runs no "
        "code by itself. Give --module as you did for import, or set LFTL_MODULE to that value. "
        "In Python, call lftl.porting.register_module first."
    )


def code_digest(module: nn.Module) -> int:
    """Changes with what a module computes from its weights: its layers, attributes and methods."""
    parts = [repr(module)]
    for layer in module.modules():
        if not type(layer).__module__.startswith("torch."):
            members = (vars(holder).items() for holder in (layer, *type(layer).__mro__[:-2]))
            parts += [_described(*member) for member in chain.from_iterable(members)]
    return digest(" ".join(parts).encode())


def _described(name: str, value: object) -> str:
    if isinstance(code := getattr(value, "__code__", value), CodeType):
        constants = (_described("", constant) for constant in code.co_consts)
        return f"{name}={code.co_code!r}{code.co_names}{[*constants]}"
    if isinstance(value, int | float | str) and name != "training":
        return f"{name}={value!r}"
    return getattr(value, "__name__", "") if callable(value) else ""
