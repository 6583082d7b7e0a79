"""Heavy libraries that only some users need."""

import importlib
from types import ModuleType

from lftl.errors import LftlError


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise LftlError(
            f"This needs {module}. In your clone of lftl, run: pip install '.[{extra}]'"
        ) from None
