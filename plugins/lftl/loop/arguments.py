"""Turning the arguments of the public functions into checkpoints and pools."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from lftl.config.settings import Recipe
from lftl.data.descriptions import DescriptionSource, read_descriptions
from lftl.data.listing import Places, is_image_name
from lftl.data.pool import Pool, open_pool
from lftl.errors import LftlError
from lftl.loop.outputs import pool_of
from lftl.store.atomic import check_free
from lftl.store.checkpoint import Checkpoint, PoolOutputs
from lftl.store.checkpoint_file import load_checkpoint
from lftl.store.hdf5 import Stored

CheckpointSource = str | Path | Checkpoint
PoolSource = Places | Pool


def open_checkpoint(source: CheckpointSource) -> Checkpoint:
    """The checkpoint at this path, or the one given."""
    return source if isinstance(source, Checkpoint) else load_checkpoint(source)


def described(checkpoint: Checkpoint, describe: DescriptionSource | None) -> Checkpoint:
    """The checkpoint with these phrases for its classes, from a CSV or {class: phrase}."""
    if describe is None:
        return checkpoint
    phrases = read_descriptions(describe, checkpoint.model.classes)
    if phrases == checkpoint.descriptions:
        return checkpoint
    pool = checkpoint.pool and checkpoint.pool.without_names()
    return replace(checkpoint, pool=pool, descriptions=phrases)


def pool_for(checkpoint: Checkpoint, pool: PoolSource | None) -> Pool:
    """The given pool, or else the checkpoint's own as it is on disk now."""
    if pool is not None:
        return pool if isinstance(pool, Pool) else open_pool(pool)
    if not checkpoint.pool or not checkpoint.pool.places:
        raise LftlError("This checkpoint has no pool yet. Name the new images with --pool.")
    if not (stored := pool_of(checkpoint.pool)).is_on_disk:
        raise LftlError(
            f"The pool is no longer at {stored.location}. Say where it is now with --pool."
        )
    return open_pool(stored.places)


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
    path = Path(out)
    for source in filter(Path.exists, _paths(inputs)) if path.is_file() else ():
        is_its_image = is_image_name(path.name) and path.resolve().is_relative_to(source.resolve())
        if is_its_image or path.samefile(source):
            raise LftlError(f"{out} is also an input of this command. Choose another --out.")
    check_free(path, force)


def _paths(inputs: Iterable[object]) -> Iterator[Path]:
    for source in inputs:
        if isinstance(source, Checkpoint):
            weights = source.model.weights
            yield from _paths([isinstance(weights, Stored) and weights.path, source.pool])
        elif isinstance(source, Pool | PoolOutputs) and source.places:
            yield from (*map(Path, source.places), source.root)
        elif isinstance(source, list | tuple):
            yield from _paths(source)
        elif isinstance(source, str | Path) and source:
            yield Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises for `~name`)
