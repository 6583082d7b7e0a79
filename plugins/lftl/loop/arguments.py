"""Turning the arguments of the public functions into checkpoints and pools."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from lftl.config.settings import Recipe
from lftl.data.descriptions import DescriptionSource, read_descriptions
from lftl.data.pool import Pool, open_pool
from lftl.errors import LftlError
from lftl.store.checkpoint import Checkpoint
from lftl.store.checkpoint_file import load_checkpoint

CheckpointSource = str | Path | Checkpoint
PoolSource = str | Path | Pool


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
    # What the guide and the teacher made of the old phrases is out of date.
    pool = checkpoint.pool and replace(checkpoint.pool, guide=None, consensus=None)
    return replace(checkpoint, pool=pool, descriptions=phrases)


def pool_for(checkpoint: Checkpoint, pool: PoolSource | None) -> Pool:
    """The given pool, or else the checkpoint's own as it is on disk now."""
    if pool is not None:
        return pool if isinstance(pool, Pool) else open_pool(pool)
    if not checkpoint.pool or not checkpoint.pool.location:
        raise LftlError("This checkpoint has no pool yet. Name the new images with --pool.")
    if not Path(checkpoint.pool.location).exists():
        raise LftlError(
            f"The pool is no longer at {checkpoint.pool.location}. Say where it is now with --pool."
        )
    return open_pool(checkpoint.pool.location)


def check_strategy_was_asked_for(recipe: Recipe, settings: Mapping[str, object]) -> None:
    """A recipe or checkpoint may come from someone else, so it cannot name code to run."""
    if ":" in recipe.strategy and "strategy" not in settings:
        raise LftlError(
            f"The recipe names the function {recipe.strategy} as its strategy. To run that code, "
            f"pass --strategy {recipe.strategy} yourself."
        )
