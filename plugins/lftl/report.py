"""One HTML file about a checkpoint."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lftl.annotation.ledger import training_labels
from lftl.data.truth import Truth
from lftl.errors import LftlError
from lftl.evaluation import figures, galleries, plots
from lftl.evaluation.audit import audited_predictions
from lftl.loop.arguments import (
    CheckpointSource,
    check_output,
    open_checkpoint,
)
from lftl.loop.outputs import pool_of, predictions_by_round
from lftl.status import status_of
from lftl.store.atomic import atomic_path
from lftl.utils.arrays import Rows
from lftl.utils.pages import write_page


def write_report(
    cur: CheckpointSource,
    out: str | Path,
    data: str | Path | None = None,
    *,
    force: bool = False,
) -> None:
    """Accuracy comes from the audit, or from `data`: folders or a list that label the pool."""
    checkpoint = open_checkpoint(cur)
    if not (outputs := checkpoint.pool):
        raise LftlError("This checkpoint has not been adapted, so there is nothing to report yet.")
    check_output(out, force, checkpoint, data)
    with atomic_path(Path(out), overwrite=force) as partial:
        classes, status = checkpoint.model.classes, status_of(checkpoint)
        predictions, measured = predictions_by_round(outputs), audited_predictions(checkpoint)
        summary = str(status.audit or "Accuracy is unknown: add --audit N to the next lftl score.")
        if data is not None:
            truth = Truth(data).of(outputs.ids, classes, checkpoint.aliases)
            if not (known := truth >= 0).any():
                raise LftlError(f"No image in {data} belongs to one of the model's classes.")
            measured = predictions[known], truth[known]
            right = predictions[known, -1] == truth[known]
            summary = f"{right.mean():.1%} of the pool is right, by the labels in {data}."
        queried = training_labels(checkpoint.labels, pool_of(outputs))[0]
        confusion = measured and plots.confusion_matrix(measured[1], measured[0][:, -1], classes)
        write_page(
            "report.html",
            partial,
            status=status,
            summary=summary,
            curve=figures.embedded(figures.curve(checkpoint, measured)),
            classes=_class_rows(classes, status.labels_by_class, predictions[:, -1], measured),
            confusion=figures.embedded(confusion),
            map=figures.embedded(figures.pool_map(outputs, predictions[:, -1], queried, classes)),
            suspects=galleries.suspects(checkpoint, outputs, predictions[:, -1]),
            picks=galleries.answers_by_round(checkpoint, pool_of(outputs)),
        )


def _class_rows(
    classes: Sequence[str],
    labels: dict[str, int],
    predicted: Rows,
    measured: tuple[Rows, Rows] | None,
) -> list[tuple[object, ...]]:
    counts = np.bincount(predicted, minlength=len(classes))
    sizes = right = np.zeros_like(counts)
    if measured:
        guesses, truth = measured[0][:, -1], measured[1]
        sizes = np.bincount(truth, minlength=len(classes))
        right = np.bincount(truth[guesses == truth], minlength=len(classes))
    return [
        (name, labels.get(name, 0), count, size, f"{hits / size:.0%}" if size else "-")
        for name, count, size, hits in zip(classes, counts, sizes, right, strict=True)
        if name in labels or count or size
    ]
