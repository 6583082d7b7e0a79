"""How deep and how long a round trains, from what it may see."""

from dataclasses import replace

import numpy as np

from lftl.arrays import Floats, Rows
from lftl.settings import Recipe

_LARGE_SHIFT = 0.5  # of the predictions that guessing at random would overturn
_HEAD_BATCH, _HEAD_LABELLED_BATCH, _HEAD_STEPS = 128, 32, (15, 200)
_MOST_STEPS_FACTOR = {"cpu": 4, "mps": 8, "cuda": 32}


def shift_is_large(source_predictions: Rows, logits: Floats) -> bool:
    """Judged by how many of the source model's predictions the adapted head overturns.

    That needs no test labels, and unlike confidence it is not fooled by a model that is sure
    and wrong.
    """
    seen = source_predictions >= 0
    overturned = np.count_nonzero(source_predictions[seen] != logits[seen].argmax(axis=1))
    return bool(overturned > _LARGE_SHIFT * (1 - 1 / logits.shape[1]) * seen.sum())


def head_recipe(recipe: Recipe, pool_size: int, warm_up: bool) -> Recipe:
    """Steps on stored outputs cost milliseconds, so batches are large and targets often renewed."""
    epochs = max(1, recipe.head_epochs + warm_up * recipe.warm_up_epochs)
    return replace(
        recipe,
        schedule="steps",
        epochs=epochs,
        steps=epochs * int(np.clip(pool_size // (2 * _HEAD_BATCH), *_HEAD_STEPS)),
        batch_size=_HEAD_BATCH,
        labelled_batch_size=_HEAD_LABELLED_BATCH,
        lr=recipe.head_lr,
        beta_ent=recipe.beta_ent / 3,
        beta_pseudo=1.0,
    )


def backbone_recipe(recipe: Recipe, pool_size: int, device_type: str) -> Recipe:
    """The `auto` schedule covers half the pool, as far as the hardware can afford."""
    if recipe.schedule != "auto":
        return recipe
    most = recipe.steps * _MOST_STEPS_FACTOR[device_type]
    steps = int(np.clip(pool_size // (2 * recipe.batch_size), recipe.steps, most))
    return replace(recipe, schedule="steps", steps=steps)
