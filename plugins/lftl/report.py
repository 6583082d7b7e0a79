"""One HTML file that says whether a checkpoint's model is fit to ship."""

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lftl.annotation.ledger import training_labels
from lftl.data.pool import Pool
from lftl.errors import LftlError
from lftl.evaluation import figures, galleries, plots
from lftl.evaluation.audit import Measured, audited_predictions, change_since
from lftl.evaluation.labelled_images import labelled_images
from lftl.evaluation.metrics import measure, wilson_interval
from lftl.evaluation.suspects import suspect_labels
from lftl.loop.arguments import (
    CheckpointSource,
    PoolSource,
    check_output,
    open_checkpoint,
    pool_for,
)
from lftl.loop.outputs import outputs_on, pool_of, predictions_by_round
from lftl.status import status_of
from lftl.store.atomic import atomic_path
from lftl.store.checkpoint import Checkpoint
from lftl.utils.pages import write_page

_MOST_CONFUSIONS = 20
log = logging.getLogger(__name__)


def write_report(
    cur: CheckpointSource,
    out: str | Path,
    data: PoolSource | None = None,
    *,
    pool: PoolSource | None = None,
    device: str = "auto",
    force: bool = False,
) -> None:
    """Accuracy comes from `data`, which is class folders or a list, or else from the audit.

    `pool` says where the checkpoint's images are, if they have moved.
    """
    checkpoint = open_checkpoint(cur)
    if not (outputs := checkpoint.pool):
        raise LftlError("This checkpoint has not been adapted, so there is nothing to report yet.")
    check_output(out, force, checkpoint, data, pool)
    if pool is not None:
        outputs = outputs_on(checkpoint, pool_for(checkpoint, pool), checkpoint.recipe, device)
        checkpoint = replace(checkpoint, pool=outputs)
    images, classes, ledger = pool_of(outputs), checkpoint.model.classes, checkpoint.labels
    if not images.is_on_disk:
        log.warning(
            "The pool is not at %s, so its pictures are missing. --pool finds them.",
            images.location,
        )
    predicted, (queried, labels) = (
        predictions_by_round(outputs)[:, -1],
        training_labels(ledger, images),
    )
    audited, suspects = audited_predictions(checkpoint), suspect_labels(checkpoint)
    tested, measured = (images, audited) if data is None else _unqueried(checkpoint, data, device)
    has_history = measured and (measured.predictions[:, :-1] >= 0).any()
    with atomic_path(Path(out), overwrite=force) as partial:
        write_page(
            "report.html",
            partial,
            model=checkpoint.model,
            status=(status := status_of(checkpoint)),
            is_earlier=data is None and status.audit and status.audit.final,
            present=np.isin(ledger.digests, outputs.digests),
            trained=len(queried),
            basis="audit images" if data is None else f"unqueried images in {tested.location}",
            result=measured and _result(checkpoint, tested, measured),
            labels=Counter(classes[index] for index in labels),
            predictions=Counter(classes[index] for index in predicted),
            curve=figures.embedded(figures.curve(checkpoint, measured if has_history else audited)),
            map=figures.embedded(figures.pool_map(outputs, predicted, queried, classes)),
            suspects=suspects and galleries.suspects(checkpoint, images, suspects),
            picks=galleries.answers_by_round(checkpoint, images),
        )


def _unqueried(checkpoint: Checkpoint, data: PoolSource, device: str) -> tuple[Pool, Measured]:
    """The model has learnt the images that it had labels for, so those would flatter it."""
    found = labelled_images(checkpoint, pool_for(checkpoint, data), checkpoint.recipe, device)
    pool, rows = pool_of(found.outputs), np.flatnonzero((found.labels >= 0) & ~found.queried)
    if not len(rows):
        raise LftlError(f"The model was trained on all the labels in {pool.location}. Give others.")
    return pool, Measured(rows, predictions_by_round(found.outputs)[rows], found.labels[rows])


def _result(checkpoint: Checkpoint, pool: Pool, measured: Measured) -> dict[str, Any]:
    (rows, predictions, truth), classes = measured, checkpoint.model.classes
    predicted = predictions[:, -1]
    wrong = predicted != truth
    evaluation = measure(predicted, truth, np.zeros_like(wrong), classes)
    pairs = zip(truth[wrong], predicted[wrong], strict=True)
    return {
        "evaluation": evaluation,
        "interval": wilson_interval(int((~wrong).sum()), len(wrong)),
        "change": change_since(0, measured) if predictions.shape[1] > 1 else None,
        "errors": int(wrong.sum()),
        "mistakes": galleries.mistakes(pool, rows, truth, predicted, classes),
        "confusions": Counter((classes[t], classes[p]) for t, p in pairs).most_common(
            _MOST_CONFUSIONS
        ),
        "matrix": figures.embedded(plots.confusion_matrix(truth, predicted, classes)),
    }
