"""Captioned thumbnails for the report."""

from itertools import islice

from lftl.annotation.ledger import locate
from lftl.data.pool import Pool
from lftl.data.thumbnails import thumbnail
from lftl.evaluation.suspects import suspect_labels
from lftl.loop.outputs import pool_of
from lftl.store.checkpoint import Checkpoint, PoolOutputs, label_name
from lftl.utils.arrays import Rows

_GALLERY = 200  # pictures under one heading
_THUMBNAIL = 160


def suspects(checkpoint: Checkpoint, outputs: PoolOutputs, predicted: Rows) -> list[dict[str, str]]:
    pool, names = pool_of(outputs), checkpoint.model.classes
    return [
        _picture(pool, row, pool.ids[row], f"{names[label]}, or {names[other]}?")
        for row, label, other in islice(suspect_labels(checkpoint, outputs, predicted), _GALLERY)
    ]


def answers_by_round(checkpoint: Checkpoint, pool: Pool) -> dict[int, list[dict[str, str]]]:
    labels, picks = checkpoint.labels, dict[int, list[dict[str, str]]]()
    for index, row in enumerate(locate(labels.ids, labels.digests, pool)):
        gallery, label = picks.setdefault(int(labels.rounds[index]), []), labels.classes[index]
        if len(gallery) < _GALLERY:
            name = label_name(label, checkpoint.model.classes)
            caption = f"{name} (audit)" if labels.audit[index] else name
            gallery.append(_picture(pool, row, labels.ids[index], caption))
    return picks


def _picture(pool: Pool, row: int, name: str, caption: str) -> dict[str, str]:
    address = thumbnail(pool, row, _THUMBNAIL) if row >= 0 else ""
    return {"id": name, "caption": caption, "address": address}
