"""The best label that a checkpoint has for each image of its pool."""

from pathlib import Path

import numpy as np

from lftl.data.tables import write_table
from lftl.errors import LftlError
from lftl.loop.calibration import audit_temperature
from lftl.loop.outputs import pool_of
from lftl.loop.sample import filled_in
from lftl.store.checkpoint import NO_CLASS, Checkpoint, label_name
from lftl.store.hdf5 import loaded
from lftl.training.targets import REJECTED, Targets
from lftl.utils.arrays import find, softmax

_FLOOR = 1e-7  # about float32's resolution beside 1


def write_labels(checkpoint: Checkpoint, path: Path) -> None:
    """People's answers where there are any, else the teacher's, else the model's."""
    if not (pool := checkpoint.pool):
        raise LftlError("This checkpoint has no pool yet. Run lftl adapt, or use lftl predict.")
    table = checkpoint.probabilities(loaded(pool.logits))
    if (taught := checkpoint.sample or pool).consensus is not None:
        logits = np.log(loaded(taught.consensus) + _FLOOR)
        temperature = audit_temperature(
            logits, checkpoint.labels, pool_of(taught), checkpoint.recipe
        )
        table = filled_in(table, pool, taught, softmax(logits / temperature))
    targets = Targets.of(table, None if pool.other is None else loaded(pool.other))
    labels, confidence = targets.decisions(), targets.classes.max(axis=1)
    if pool.other is not None:
        confidence[labels == REJECTED] = loaded(pool.other)[labels == REJECTED]
        labels[labels == REJECTED] = NO_CLASS
    entries = find(pool.digests, checkpoint.labels.digests)
    answered = entries >= 0
    labels[answered], confidence[answered] = checkpoint.labels.classes[entries[answered]], 1
    names = [label_name(label, checkpoint.model.classes) for label in labels.tolist()]
    sources = np.where(answered, "human", "model").tolist()
    rows = sorted(zip(pool.ids, names, confidence.tolist(), sources, strict=True))
    with path.open("w", encoding="utf-8", errors="surrogateescape") as file:
        write_table(file, ("image", "label", "confidence", "source"), rows)
