"""The report's figures, from a checkpoint."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from lftl.data.thumbnails import data_address
from lftl.evaluation import plots
from lftl.store.checkpoint import Checkpoint, PoolOutputs
from lftl.store.hdf5 import loaded
from lftl.utils.arrays import Rows

_MAP_POINTS = 2000


def curve(checkpoint: Checkpoint, measured: tuple[Rows, Rows] | None) -> Figure:
    labels = [0, *(entry.labels for entry in checkpoint.history)]
    if not measured:
        return plots.changes_by_round([entry.changed for entry in checkpoint.history])
    predictions, truth = measured
    entries = [
        {"labels": count, "accuracy": (column == truth)[column >= 0].mean()}
        for count, column in zip(labels, predictions.T, strict=False)
        if (column >= 0).any()
    ]
    return plots.learning_curves({f"on {len(truth)} images": entries})


def pool_map(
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


def embedded(figure: Figure | None) -> str:
    """The figure as an address that a page can hold."""
    if figure is None:
        return ""
    out = io.BytesIO()
    figure.savefig(out, format="png")
    return data_address(out.getvalue(), "png")
