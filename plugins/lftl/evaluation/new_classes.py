"""Groups among the images of no class that look like a class of their own."""

from dataclasses import dataclass

import numpy as np

from lftl.annotation.ledger import placed
from lftl.errors import some_of
from lftl.loop.outputs import pool_of
from lftl.loop.teacher_inputs import points_of
from lftl.store.checkpoint import NO_CLASS, Checkpoint
from lftl.store.hdf5 import rows_of
from lftl.teacher.groups import cohesion, tight_groups

_SAMPLE, _EXAMPLES = 4096, 5


@dataclass(frozen=True)
class NewClass:
    images: int  # in the pool, about
    answered: int  # of them, as `(other)`
    examples: list[str]  # the most typical

    def __str__(self) -> str:
        return (
            f"About {self.images} images of no class look like one new class, such as "
            f"{some_of(self.examples)}. To add it, run lftl classes --add NAME."
        )


def new_classes(checkpoint: Checkpoint) -> list[NewClass]:
    """The groups around `(other)` answers whose images are as alike as those of a known class."""
    whole, labels, recipe = checkpoint.pool, checkpoint.labels, checkpoint.recipe
    outputs = checkpoint.sample or whole
    if not whole or not outputs or outputs.other is None or outputs.embedding is None:
        return []
    answered = placed(labels, labels.classes == NO_CLASS, pool_of(outputs))[0]
    # Rows are ordered by a hash, so the first ones are a random sample.
    rows = np.union1d(np.arange(min(_SAMPLE, len(outputs.ids))), answered[:_SAMPLE])
    points, is_other = points_of(outputs, recipe)(rows), rows_of(outputs.other, rows) > 0.5
    table = outputs.logits if outputs.consensus is None else outputs.consensus
    usual = cohesion(points[~is_other], rows_of(table, rows[~is_other]).argmax(axis=1))
    others, scale = rows[is_other], len(whole.ids) / len(rows)
    seeds = np.flatnonzero(np.isin(others, answered))
    return [
        NewClass(
            images=round(scale * len(group)),
            answered=int(np.isin(group, seeds).sum()),
            examples=[outputs.ids[row] for row in others[group[:_EXAMPLES]]],
        )
        for group in tight_groups(points[is_other], seeds, recipe.new_class_cohesion * usual)
        if len(group) >= recipe.new_class_images
    ]
