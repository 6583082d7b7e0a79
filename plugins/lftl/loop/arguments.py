"""Turning the arguments of the public functions into checkpoints and pools."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lftl.config.settings import Recipe
from lftl.data.descriptions import DescriptionSource, read_descriptions
from lftl.data.listing import is_image_name
from lftl.data.pool import Pool, open_pool
from lftl.data.samples import names_places, pool_of_samples
from lftl.errors import LftlError, as_path
from lftl.loop.outputs import pool_of
from lftl.store.atomic import check_free
from lftl.store.checkpoint import Checkpoint, PoolOutputs
from lftl.store.checkpoint_file import load_checkpoint
from lftl.store.hdf5 import InCheckpoint

CheckpointSource = str | Path | Checkpoint
PoolSource = Any  # `Places`, a `Pool`, or paths or images in a list or a data set


def check_device_name(device: str) -> None:
    """A round may never load torch, which would find a mistyped name."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?|mps", name := str(device).lower()):
        raise LftlError(f"There is no device {name!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")


def open_checkpoint(source: CheckpointSource) -> Checkpoint:
    """The checkpoint at this path, or the one given."""
    if isinstance(source, Checkpoint):
        return source
    return load_checkpoint(as_path(source, "A checkpoint that is no Checkpoint"))


def described(checkpoint: Checkpoint, describe: DescriptionSource | None) -> Checkpoint:
    """The checkpoint with these phrases for its classes, from a CSV or {class: phrase}."""
    if describe is None:
        return checkpoint
    phrases = read_descriptions(describe, checkpoint.model.classes)
    if phrases == checkpoint.descriptions:
        return checkpoint
    pool, sample = (part and part.without_names() for part in (checkpoint.pool, checkpoint.sample))
    return replace(checkpoint, pool=pool, sample=sample, descriptions=phrases)


def pool_for(checkpoint: Checkpoint, pool: PoolSource | None) -> Pool:
    """The given pool, or else the checkpoint's own as it is on disk now."""
    if isinstance(pool, Pool):
        return pool
    if pool is not None:
        return open_pool(pool) if names_places(pool) else pool_of_samples(pool)
    if not checkpoint.pool:
        raise LftlError("This checkpoint has no pool yet. Name the new images with --pool.")
    if not checkpoint.pool.places:
        return _given_from_python(pool_of(checkpoint.pool))
    if not (stored := pool_of(checkpoint.pool)).is_on_disk:
        raise LftlError(
            f"The pool is no longer at {stored.location}. Say where it is now with --pool."
        )
    return open_pool(stored.places)


def _given_from_python(stored: Pool) -> Pool:
    files = [name for name in stored.ids if name not in stored.arrays]
    if not all(Path(name).is_file() for name in files):
        raise LftlError("This checkpoint's pool came from Python. Give it again, as the pool.")
    return replace(stored, white=None) if stored.arrays else pool_of_samples(files)


def check_strategy_was_asked_for(recipe: Recipe, settings: Mapping[str, object]) -> None:
    """A recipe or checkpoint may come from someone else, so it cannot name code to run."""
    if ":" in recipe.strategy and "strategy" not in settings:
        raise LftlError(
            f"The recipe names the function {recipe.strategy} as its strategy. To run that code, "
            f"pass --strategy {recipe.strategy} yourself."
        )


def check_output(out: str | Path | None, force: bool, *inputs: object) -> None:
    """Refuse an output that is taken, or that would destroy one of the `inputs`, before the work.

    Inputs are paths, checkpoints, pools or lists of them. Other values are passed over.
    """
    if out is None:
        return
    path = as_path(out, "The output")
    for source in filter(Path.exists, _paths(inputs)) if path.is_file() else ():
        is_its_image = is_image_name(path.name) and path.resolve().is_relative_to(source.resolve())
        if is_its_image or path.samefile(source):
            raise LftlError(f"{out} is also an input of this command. Choose another --out.")
    check_free(path, force)


def _paths(inputs: Iterable[object]) -> Iterator[Path]:
    for source in inputs:
        if isinstance(source, Checkpoint):
            weights = source.model.weights
            yield from _paths([isinstance(weights, InCheckpoint) and weights.path, source.pool])
        elif isinstance(source, Pool | PoolOutputs) and source.places:
            yield from (*map(Path, source.places), source.root)
        elif isinstance(source, list | tuple):
            yield from _paths(source)
        elif isinstance(source, str | Path) and source:
            yield as_path(source, "An input")
