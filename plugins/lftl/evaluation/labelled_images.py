"""A model's outputs on images that come with their labels."""

from dataclasses import dataclass, replace

import numpy as np

from lftl.config.settings import Recipe
from lftl.data.pool import Pool
from lftl.data.truth import Truth
from lftl.errors import LftlError
from lftl.evaluation.metrics import Evaluation, acceptance, measure, rejection
from lftl.loop.outputs import outputs_on
from lftl.store.checkpoint import Checkpoint, PoolOutputs
from lftl.store.hdf5 import loaded
from lftl.utils.arrays import Mask, Rows


@dataclass(frozen=True)
class LabelledImages:
    checkpoint: Checkpoint
    outputs: PoolOutputs
    labels: Rows  # (N,), and negative for an image of no class

    @property
    def queried(self) -> Mask:
        """(N,) the images that were trained on with a label."""
        ledger = self.checkpoint.labels
        return np.isin(self.outputs.digests, ledger.digests[ledger.trained])

    def evaluation(self, wanted_precision: float | None = None) -> Evaluation:
        logits, known = loaded(self.outputs.logits), self.labels >= 0
        predicted, truth, queried = (
            logits.argmax(axis=1)[known],
            self.labels[known],
            self.queried[known],
        )
        result = measure(predicted, truth, queried, self.checkpoint.model.classes)
        probabilities = self.checkpoint.probabilities(logits)
        if wanted_precision:
            new = ~self.queried
            found = acceptance(probabilities[new], self.labels[new], wanted_precision)
            result = replace(result, acceptance=found)
        if known.all():
            return result
        confidence, threshold = probabilities.max(axis=1), self.checkpoint.reject_below
        return replace(result, rejection=rejection(confidence, known, threshold))


def labelled_images(
    checkpoint: Checkpoint, pool: Pool, recipe: Recipe, device: str, hint: str = ""
) -> LabelledImages:
    """For class folders or a list. The `hint` is added to a complaint about their labels."""
    if not pool.places:
        raise LftlError(
            "Accuracy needs labels: give class folders, or a list with labels, as data."
        )
    names = (checkpoint.model.classes, checkpoint.aliases)
    try:
        truth = Truth(pool.places)
        truth.of(pool.ids, *names)  # a wrong folder fails before the pass
    except LftlError as error:
        raise LftlError(f"{error}{hint}") from None
    outputs = outputs_on(checkpoint, pool, recipe, device)
    if ((labels := truth.of(outputs.ids, *names)) < 0).all():
        raise LftlError(f"No image in {pool.location} belongs to one of the model's classes.")
    return LabelledImages(checkpoint, outputs, labels)
