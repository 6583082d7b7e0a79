"""Captioned thumbnails for the report."""

from collections.abc import Sequence

from lftl.annotation.ledger import locate
from lftl.data.pool import Pool
from lftl.data.thumbnails import thumbnail
from lftl.evaluation.suspects import Suspect
from lftl.store.checkpoint import Checkpoint, label_name
from lftl.utils.arrays import Rows

MOST_PICTURES = 200  # under one heading
_THUMBNAIL = 160
Gallery = list[dict[str, str]]


def mistakes(pool: Pool, rows: Rows, truth: Rows, predicted: Rows, names: Sequence[str]) -> Gallery:
    """Those of the pool's `rows` that are `predicted` wrongly, grouped by their two classes."""
    wrong = [case for case in zip(truth, predicted, rows, strict=True) if case[0] != case[1]]
    return [
        _picture(pool, row, pool.ids[row], f"{names[true]}, taken for {names[guess]}")
        for true, guess, row in sorted(wrong[:MOST_PICTURES])
    ]


def suspects(checkpoint: Checkpoint, pool: Pool, found: Sequence[Suspect]) -> Gallery:
    labels, names = checkpoint.labels, checkpoint.model.classes
    rows = locate(labels.ids, labels.digests, pool)
    return [
        _picture(pool, rows[at], labels.ids[at], f"{names[labels.classes[at]]}, or {names[other]}?")
        for at, other in found[:MOST_PICTURES]
    ]


def answers_by_round(checkpoint: Checkpoint, pool: Pool) -> dict[int, Gallery]:
    labels, picks = checkpoint.labels, dict[int, Gallery]()
    for index, row in enumerate(locate(labels.ids, labels.digests, pool)):
        gallery, label = picks.setdefault(int(labels.rounds[index]), []), labels.classes[index]
        if len(gallery) < MOST_PICTURES:
            name = label_name(label, checkpoint.model.classes)
            caption = f"{name} (audit)" if labels.audit[index] else name
            gallery.append(_picture(pool, row, labels.ids[index], caption))
    return picks


def _picture(pool: Pool, row: int, name: str, caption: str) -> dict[str, str]:
    address = thumbnail(pool, row, _THUMBNAIL) if row >= 0 else ""
    return {"id": name, "caption": caption, "address": address}
