"""Tables that are too large for memory, kept in a temporary file."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from lftl.store.hdf5 import Stored
from lftl.utils.arrays import Floats


def stacked(parts: Iterable[Floats], count: int) -> Floats | Stored[Floats]:
    """The `count` rows of all the `parts`: in memory if there is one part, and else on disk."""
    first = next(rest := iter(parts))
    return first if len(first) == count else _Spilled(chain([first], rest), (count, first.shape[1]))


class _Spilled(Stored[Floats]):
    """The file has no name, so even a killed process leaves nothing behind."""

    def __init__(self, parts: Iterable[Floats], shape: tuple[int, int]) -> None:
        self._file, self._shape = TemporaryFile(), shape  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for part in parts:
            self._file.write(np.ascontiguousarray(part, np.float32).data)
        self._file.flush()

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (self.read(),)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        yield np.memmap(self._file, np.float32, "r", shape=self._shape)
