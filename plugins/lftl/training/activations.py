"""A frozen trunk's outputs on a pool: computed once, then read from the cache."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from lftl import ranks
from lftl.config.settings import Recipe
from lftl.models.own_modules import code_digest
from lftl.models.records import weights_of
from lftl.store.cache import RowCache
from lftl.store.checkpoint import fingerprint
from lftl.teacher.embedding import whiten
from lftl.training.inference import prepared, run_batches
from lftl.training.inputs import ImageInputs, Inputs
from lftl.training.runtime import Runtime
from lftl.utils.arrays import Array, Digests, Floats, Rows


class StoredActivations:
    """Stands in for the images when only a tail is trained. Centre crops, so no augmentation."""

    def __init__(self, trunk: nn.Module, images: ImageInputs, runtime: Runtime) -> None:
        self._trunk, self._images, self._runtime = trunk, images, runtime
        self._digests = images.pixels.pool.digests
        self._cache = RowCache(
            "activations",
            fingerprint(weights_of(trunk)),
            code_digest(trunk),
            images.pixels.preprocessing,
            runtime.kind,
            *images.pixels.pool.decoding,
        )
        self._resident: Tensor | None = None
        # All ranks compute, and one on each machine stores.
        self._cache.add(part for part in self._compute_new() if not ranks.here().local_rank)
        if len(ranks.gathered(None)) > 1:
            self._cache.refresh()
        first = self.batch(np.zeros(1, np.intp))
        self.pass_batch_size = 4096 if first.ndim == 2 else 4 * images.pass_batch_size
        if first.ndim == 2 and first.nbytes * len(self) <= runtime.spare_bytes():
            self._resident = self.batch(np.arange(len(self)))

    def __len__(self) -> int:
        return len(self._digests)

    def prepare(self, rows: Rows) -> None:
        """They are stored already."""

    def batch(self, rows: Rows, rng: np.random.Generator | None = None) -> Tensor:
        if self._resident is not None:
            return self._resident[self._runtime.tensor(rows)]
        stored = self._cache.take(self._digests[rows], lambda at: self._compute(rows[at]))
        tensor = self._runtime.tensor(stored).view(self._runtime.dtype)
        if tensor.ndim != 4:
            return tensor
        return tensor.permute(0, 3, 1, 2).contiguous(memory_format=self._runtime.layout)

    def embedding(self, recipe: Recipe) -> Floats:
        """For a trunk that is the whole backbone."""
        return whiten(lambda rows: self.batch(rows).float().cpu().numpy(), len(self), recipe)

    @cached_property
    def _frozen(self) -> Callable[[Tensor], Tensor]:
        return prepared(self._trunk, self._runtime)

    def _compute_new(self) -> Iterator[tuple[Digests, Array]]:
        new = np.flatnonzero(~np.all(ranks.gathered(self._cache.holds(self._digests)), axis=0))
        if len(new):
            batches = run_batches(self._frozen, self._images, new, self._runtime, "Pool pass")
            for rows, output in batches:
                yield self._digests[rows], self._as_array(output)
                if any(ranks.gathered(self._cache.full)):
                    return

    def _compute(self, rows: Rows) -> Array:
        with ranks.alone():  # only this rank's cache lacks them
            batches = run_batches(self._frozen, self._images, rows, self._runtime)
            return np.concatenate([self._as_array(output) for _, output in batches])

    def _as_array(self, output: Tensor) -> Array:
        """Channels last, and 16-bit numbers as their bits, because HDF5 has no bfloat16."""
        output = output.permute(0, 2, 3, 1) if output.ndim == 4 else output
        output = output.to(self._runtime.dtype).contiguous()
        return (output.view(torch.int16) if output.element_size() == 2 else output).numpy()


def inputs_after(trunk: nn.Module | None, images: ImageInputs, runtime: Runtime) -> Inputs:
    """The inputs of whatever follows `trunk`."""
    return images if trunk is None else StoredActivations(trunk, images, runtime)
