"""How deep and how long a round trains, from what it may see."""

from dataclasses import replace

import numpy as np

from lftl import ranks
from lftl.arrays import Floats, Rows, softmax
from lftl.settings import Recipe

_LARGE_SHIFT = 0.6  # of the predictions that guessing at random would overturn
_CROWDED, _REFUTING_LABELS = 0.3, 5
_KNOWN_SHARE, _EVIDENCE = 0.25, 3.0  # of the claimed log-likelihood, and in nats
_HEAD_BATCH, _HEAD_LABELLED_BATCH, _HEAD_STEPS = 128, 32, (15, 200)
_MOST_STEPS_FACTOR = {"cpu": 4, "mps": 8, "cuda": 32}


def has_collapsed(logits: Floats, rows: Rows, classes: Rows) -> bool:
    """Whether a model puts much of the pool in one class, and labels new to it say that is wrong.

    They do if it knows far less about them than it claims. Hard picks alone do not, because it
    claims little about those. Training the head cannot mend a collapse.
    """
    if _crowded_class(logits.argmax(axis=1), logits.shape[1]) is None:
        return False
    chances = 0.95 * softmax(logits[rows]) + 0.05 / logits.shape[1]  # allows for a wrong label
    gains = np.log(chances * logits.shape[1])  # over guessing
    shown, claimed = gains[np.arange(len(classes)), classes].sum(), (chances * gains).sum()
    return bool(shown < min(_KNOWN_SHARE * claimed, claimed - min(_EVIDENCE, len(rows) / 2)))


def source_had_collapsed(
    source_predictions: Rows, rows: Rows, classes: Rows, class_count: int
) -> bool:
    """The same for the source model, by all labels so far, in case the first batch missed it."""
    crowded = _crowded_class(source_predictions[source_predictions >= 0], class_count)
    wrong = classes[source_predictions[rows] == crowded] != crowded
    return bool(wrong.sum() >= _REFUTING_LABELS and wrong.sum() > _LARGE_SHIFT * (len(wrong) + 1))


def _crowded_class(predictions: Rows, class_count: int) -> int | None:
    counts = np.bincount(predictions, minlength=class_count)
    crowded = counts.max() > max(_CROWDED, 1.5 / class_count) * len(predictions)
    return int(counts.argmax()) if crowded else None


def overturns_most(source_predictions: Rows, logits: Floats) -> bool:
    """Whether the adapted head contradicts the source model so often that the shift is large."""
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
    per_step = ranks.here().world * recipe.batch_size
    steps = int(np.clip(pool_size // (2 * per_step), recipe.steps, most))
    return replace(recipe, schedule="steps", steps=steps)
