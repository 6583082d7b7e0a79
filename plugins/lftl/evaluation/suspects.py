"""Labels that look mistaken."""

from typing import NamedTuple

import numpy as np

from lftl.annotation.ledger import placed
from lftl.loop.outputs import pool_of
from lftl.store.checkpoint import Checkpoint
from lftl.store.hdf5 import Stored, rows_of
from lftl.teacher.embedding import Embedding, whiten
from lftl.teacher.experts import Opinions
from lftl.teacher.pseudo_labels import teach
from lftl.utils.arrays import Floats

_FOLDS, _SAMPLE = 5, 2000
SMALLEST_POOL = 20  # in a smaller one, an image has no neighbours to speak for it


class Suspect(NamedTuple):
    entry: int  # of the ledger
    alternative: int  # the class that the teacher prefers


def suspect_labels(checkpoint: Checkpoint) -> list[Suspect] | None:
    """The labels that a teacher who was not told them rejects, the least likely first.

    The model has learnt each label, right or wrong, so its own prediction would not tell. The
    audit's labels are judged too. None if the pool is too small.
    """
    outputs = checkpoint.sample or checkpoint.pool
    if not outputs or len(outputs.ids) < SMALLEST_POOL:
        return None
    ledger, recipe = checkpoint.labels, checkpoint.recipe
    rows, entries = placed(ledger, ledger.classes >= 0, pool_of(outputs))
    # Rows are ordered by a hash, so the first ones are a random sample, and so is each fold.
    sample = np.union1d(np.arange(min(_SAMPLE, len(outputs.ids))), rows)
    if outputs.other is not None:
        sample = sample[(rows_of(outputs.other, sample) <= 0.5) | np.isin(sample, rows)]

    def sampled(table: Floats | Stored[Floats] | None) -> Floats | None:
        return None if table is None else rows_of(table, sample)

    model = rows_of(
        outputs.logits if outputs.source_logits is None else outputs.source_logits, sample
    )
    opinions = Opinions(model, sampled(outputs.renormalised_logits), sampled(outputs.name_logits))
    if (own := sampled(outputs.embedding)) is None:
        own = whiten(rows_of(outputs.features, sample).__getitem__, len(sample), recipe)
    embedding, at = Embedding(own, sampled(outputs.guide)), sample.searchsorted(rows)
    labels, folds = ledger.classes[entries], np.arange(len(rows)) % _FOLDS
    preferred, belief = labels.copy(), np.ones(len(rows))
    for judged in (folds == fold for fold in np.unique(folds)):
        teacher = teach(opinions, embedding, at[~judged], labels[~judged], recipe)
        table = teacher.probabilities[at[judged]]
        preferred[judged] = table.argmax(axis=1)
        belief[judged] = table[np.arange(len(table)), labels[judged]] / table.max(axis=1)
    order = np.argsort(belief, kind="stable")[: (belief < 1).sum()]
    return [Suspect(int(entries[i]), int(preferred[i])) for i in order]
