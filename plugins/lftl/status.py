"""Where a checkpoint stands."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lftl.annotation.ledger import unlabelled_rows
from lftl.config.values import share_in
from lftl.evaluation.advice import Advice, advise
from lftl.evaluation.audit import Audit, audit
from lftl.evaluation.new_classes import NewClass, new_classes
from lftl.loop.arguments import CheckpointSource, open_checkpoint
from lftl.loop.outputs import pool_of
from lftl.store.checkpoint import NO_CLASS, SKIPPED, Round
from lftl.store.hdf5 import loaded


@dataclass(frozen=True)
class Status:
    round: int
    backbone: str
    pool: str | None
    images: int
    unlabelled: int
    labels: int
    audited: int
    other: int
    skipped: int
    labels_by_class: dict[str, int]
    unseen_classes: list[str]
    history: Sequence[Round]
    audit: Audit | None
    other_share: float | None  # of the pool, as estimated once an answer is `(other)`
    reject_below: float | None
    new_classes: list[NewClass]
    temperature: float
    advice: Advice

    @property
    def findings(self) -> list[str]:
        """In sentences: earlier domains, images of no class, and groups among those."""
        lines = self.history[-1].findings if self.history else []
        if self.other_share is not None:
            lines.append(f"About {self.other_share:.0%} of the pool belongs to no class.")
        return [*lines, *map(str, self.new_classes)]


def status_of(cur: CheckpointSource, *, target: float | str | None = None) -> Status:
    """`target` is an accuracy that would be enough, such as 0.9, for the advice."""
    goal = None if target is None else share_in(target, "The target")
    checkpoint = open_checkpoint(cur)
    labels, classes, pool = checkpoint.labels, checkpoint.model.classes, checkpoint.pool
    counts = np.bincount(labels.classes[labels.trained], minlength=len(classes)).tolist()
    taught = checkpoint.sample or pool
    other = None if not taught or taught.other is None else loaded(taught.other)
    return Status(
        round=checkpoint.round,
        backbone=checkpoint.model.architecture.backbone,
        pool=pool_of(pool).location if pool else None,
        images=len(pool.ids) if pool else 0,
        unlabelled=len(unlabelled_rows(labels, pool_of(pool))) if pool else 0,
        labels=sum(counts),
        audited=int(labels.auditing.sum()),
        other=int((labels.classes == NO_CLASS).sum()),
        skipped=int((labels.classes == SKIPPED).sum()),
        labels_by_class={name: n for name, n in zip(classes, counts, strict=True) if n},
        unseen_classes=[name for name, n in zip(classes, counts, strict=True) if not n],
        history=checkpoint.history,
        audit=(audited := audit(checkpoint)),
        other_share=None if other is None else float(np.mean(other > 0.5)),
        reject_below=checkpoint.reject_below,
        new_classes=new_classes(checkpoint),
        temperature=checkpoint.temperature,
        advice=advise(checkpoint, audited, goal),
    )
