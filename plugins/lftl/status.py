"""Where a checkpoint stands."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lftl.annotation.ledger import unlabelled_rows
from lftl.evaluation.audit import Audit, audit
from lftl.loop.outputs import pool_of
from lftl.store.checkpoint import SKIPPED, Checkpoint, Round


@dataclass(frozen=True)
class Status:
    round: int
    backbone: str
    pool: str | None
    images: int
    unlabelled: int
    labels: int
    audited: int
    skipped: int
    labels_by_class: dict[str, int]
    unseen_classes: list[str]
    history: Sequence[Round]
    audit: Audit | None


def status_of(checkpoint: Checkpoint) -> Status:
    labels, classes, pool = checkpoint.labels, checkpoint.model.classes, checkpoint.pool
    counts = np.bincount(labels.classes[labels.trained], minlength=len(classes)).tolist()
    skipped = labels.classes == SKIPPED
    return Status(
        round=checkpoint.round,
        backbone=checkpoint.model.architecture.backbone,
        pool=pool.location if pool else None,
        images=len(pool.ids) if pool else 0,
        unlabelled=len(unlabelled_rows(labels, pool_of(pool))) if pool else 0,
        labels=sum(counts),
        audited=int(labels.auditing.sum()),
        skipped=int(skipped.sum()),
        labels_by_class={name: n for name, n in zip(classes, counts, strict=True) if n},
        unseen_classes=[name for name, n in zip(classes, counts, strict=True) if not n],
        history=checkpoint.history,
        audit=audit(checkpoint),
    )
