"""One HTML file about a checkpoint."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lftl import plots, rounds
from lftl.arrays import Rows, unit_rows
from lftl.audit import audited_predictions
from lftl.data.decode import DECODE_ERRORS
from lftl.data.pool import Pool, file_digests
from lftl.data.tools.forms import data_address, jpeg
from lftl.data.truth import Truth
from lftl.errors import LftlError
from lftl.labelling import locate, training_labels
from lftl.loop.teacher_inputs import points_of
from lftl.outputs import pool_of, predictions_by_round
from lftl.pages import write_page
from lftl.status import status_of
from lftl.store.atomic import atomic_path
from lftl.store.checkpoint import SKIPPED, Checkpoint, PoolOutputs
from lftl.store.hdf5 import loaded
from lftl.teacher.graph import nearest

_MAP_POINTS = 2000
_GALLERY = 200  # pictures under one heading
_THUMBNAIL = 160
_NEIGHBOURS, _DISSENT = 10, 0.8


def write_report(
    cur: rounds.CheckpointSource,
    out: str | Path,
    data: str | Path | None = None,
    *,
    force: bool = False,
) -> None:
    """Accuracy comes from the audit, or from `data`: folders or a list that label the pool."""
    checkpoint = rounds.open_checkpoint(cur)
    if not (outputs := checkpoint.pool):
        raise LftlError("This checkpoint has not been adapted, so there is nothing to report yet.")
    with atomic_path(Path(out), overwrite=force) as partial:
        classes, status = checkpoint.model.classes, status_of(checkpoint)
        predictions, measured = predictions_by_round(outputs), audited_predictions(checkpoint)
        summary = str(status.audit or "Accuracy is unknown: add --audit N to the next lftl score.")
        if data is not None:
            measured = predictions, Truth(data).of(outputs.ids, classes)
            right = predictions[:, -1] == measured[1]
            summary = f"{right.mean():.1%} of the pool is right, by the labels in {data}."
        queried = training_labels(checkpoint.labels, pool_of(outputs))[0]
        confusion = measured and plots.confusion_matrix(measured[1], measured[0][:, -1], classes)
        write_page(
            "report.html",
            partial,
            status=status,
            summary=summary,
            curve=_address(_curve(checkpoint, measured)),
            classes=_class_rows(classes, status.labels_by_class, predictions[:, -1], measured),
            confusion=_address(confusion),
            map=_address(_map(outputs, predictions[:, -1], queried, classes)),
            suspects=list(islice(_suspects(checkpoint, outputs, predictions[:, -1]), _GALLERY)),
            picks=_picks(checkpoint, pool_of(outputs)),
        )


def _curve(checkpoint: Checkpoint, measured: tuple[Rows, Rows] | None) -> Figure:
    labels = [0, *(entry.labels for entry in checkpoint.history)]
    if not measured:
        return plots.changes_by_round([entry.changed for entry in checkpoint.history])
    predictions, truth = measured
    entries = [
        {"labels": count, "accuracy": (column == truth)[column >= 0].mean()}
        for count, column in zip(labels, predictions.T, strict=True)
        if (column >= 0).any()
    ]
    return plots.learning_curves({f"on {len(truth)} images": entries})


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


def _map(
    outputs: PoolOutputs, predicted: Rows, queried: Rows, classes: Sequence[str]
) -> Figure | None:
    from sklearn.manifold import TSNE

    # Rows are ordered by a hash, so the first ones are a random sample.
    rows = np.union1d(np.arange(min(_MAP_POINTS, len(predicted))), queried[:_MAP_POINTS])
    if len(rows) < 5:
        return None
    layout = TSNE(perplexity=min(30, len(rows) / 4), max_iter=500, metric="cosine", random_state=0)
    places = layout.fit_transform(loaded(outputs.features)[rows])
    return plots.pool_map(places, predicted[rows], np.isin(rows, queried), classes)


def _suspects(
    checkpoint: Checkpoint, outputs: PoolOutputs, predicted: Rows
) -> Iterator[dict[str, str]]:
    """The model has learnt each label, right or wrong, so the neighbours are asked instead."""
    pool, names = pool_of(outputs), checkpoint.model.classes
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
            caption = f"{names[label]}, or {names[int(votes.argmax())]}?"
            yield _picture(pool, row, pool.ids[row], caption)


def _picks(checkpoint: Checkpoint, pool: Pool) -> dict[int, list[dict[str, str]]]:
    labels, picks = checkpoint.labels, dict[int, list[dict[str, str]]]()
    for index, row in enumerate(locate(labels.ids, labels.digests, pool)):
        gallery, label = picks.setdefault(int(labels.rounds[index]), []), labels.classes[index]
        if len(gallery) < _GALLERY:
            name = "skipped" if label == SKIPPED else checkpoint.model.classes[label]
            caption = f"{name} (audit)" if labels.audit[index] else name
            gallery.append(_picture(pool, row, labels.ids[index], caption))
    return picks


def _picture(pool: Pool, row: int, name: str, caption: str) -> dict[str, str]:
    address, file = "", pool.root / name
    with suppress(*DECODE_ERRORS):
        if row >= 0 and file.is_file() and file_digests([file])[0] == pool.digests[row]:
            address = data_address(jpeg(file, _THUMBNAIL))
    return {"id": name, "caption": caption, "address": address}


def _address(figure: Figure | None) -> str:
    if figure is None:
        return ""
    out = io.BytesIO()
    figure.savefig(out, format="png")
    return data_address(out.getvalue(), "png")
