"""The guide's features of a pool, and its logits from the class names, through the cache."""

import re
from pathlib import Path

import numpy as np

from lftl import ranks
from lftl.config.settings import Recipe
from lftl.data.pool import Pool
from lftl.store.cache import RowCache
from lftl.store.checkpoint import Checkpoint
from lftl.utils.arrays import Floats, Rows, digest, unit_rows


def guide_features(pool: Pool, recipe: Recipe, device: str) -> Floats:
    """(N, D)."""

    def compute(rows: Rows) -> Floats:
        from lftl.training.passes import guide_pass

        return ranks.everywhere(guide_pass, pool.subset(rows), recipe, device)

    guide = (recipe.guide, _version(recipe.guide), recipe.guide_size)
    return RowCache("guide", *guide, recipe.precision, device, *pool.decoding).fetch(
        pool.digests, compute
    )


def name_logits(features: Floats, checkpoint: Checkpoint, recipe: Recipe) -> Floats | None:
    """(N, C) zero-shot logits, averaged over the prompts. None if the guide has no text side."""
    described, prompts = checkpoint.descriptions, recipe.prompts.split("|")
    phrases = [described.get(name) or as_words(name) for name in checkpoint.model.classes]
    texts = [prompt.replace("{}", phrase) for prompt in prompts for phrase in phrases]
    vectors = _text_vectors(texts, recipe.guide)
    if vectors.shape[1] != features.shape[1]:
        return None
    return unit_rows(features) @ vectors.reshape(len(prompts), len(phrases), -1).mean(axis=0).T


def as_words(name: str) -> str:
    """A class name as people would write it: `desk_lamp` and `DeskLamp` become two words."""
    return " ".join(re.sub(r"[_-]|(?<=[a-z])(?=[A-Z][a-z])", " ", name).split())


def _text_vectors(texts: list[str], guide: str) -> Floats:
    def compute(rows: Rows) -> Floats:
        from lftl.models.guide import embed_phrases

        return embed_phrases(guide, texts)[rows]

    # All in one entry, as a row's last digits depend on its batch.
    cache = RowCache("phrases", guide, _version(guide), digest(repr(texts).encode()))
    return cache.fetch(np.arange(len(texts), dtype=np.uint64), compute)


def _version(guide: str) -> list[tuple[Path, int]]:
    """A folder's files can change under its name."""
    folder = Path(guide).expanduser()
    files = sorted(folder.resolve().iterdir()) if folder.is_dir() else []
    return [(file, file.stat().st_ctime_ns) for file in files]
