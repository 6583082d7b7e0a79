"""Labels that look mistaken."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lftl.annotation.ledger import training_labels
from lftl.loop.outputs import pool_of
from lftl.loop.teacher_inputs import points_of
from lftl.store.checkpoint import Checkpoint, PoolOutputs
from lftl.store.hdf5 import loaded
from lftl.teacher.graph import nearest
from lftl.utils.arrays import Rows, unit_rows

_NEIGHBOURS, _DISSENT = 10, 0.8


class Suspect(NamedTuple):
    row: int
    label: int
    alternative: int  # the class of most of its neighbours


def suspect_labels(
    checkpoint: Checkpoint, outputs: PoolOutputs, predicted: Rows
) -> Iterator[Suspect]:
    """Labelled images whose neighbours are nearly all `predicted` (N,) as one other class.

    The model has learnt each label, right or wrong, so its own prediction would not tell.
    """
    pool = pool_of(outputs)
    rows, classes = training_labels(checkpoint.labels, pool)
    if len(pool) <= _NEIGHBOURS:
        return
    stored = outputs.embedding is not None
    points = (
        points_of(outputs, checkpoint.recipe)(np.arange(len(pool)))
        if stored
        else unit_rows(loaded(outputs.features))
    )
    for row, label, near in zip(rows, classes, nearest(points, rows, _NEIGHBOURS)[0], strict=True):
        votes = np.bincount(predicted[near])
        if votes.argmax() != label and votes.max() >= _DISSENT * _NEIGHBOURS:
            yield Suspect(int(row), int(label), int(votes.argmax()))
