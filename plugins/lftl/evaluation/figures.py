"""The report's figures, from a checkpoint."""

import io
import warnings
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from lftl.data.thumbnails import data_address
from lftl.evaluation import plots
from lftl.evaluation.audit import Measured
from lftl.store.checkpoint import Checkpoint, PoolOutputs
from lftl.store.hdf5 import loaded
from lftl.utils.arrays import Rows

_MAP_POINTS = 2000


def curve(checkpoint: Checkpoint, measured: Measured | None) -> Figure:
    labels = [0, *(entry.labels for entry in checkpoint.history)]
    if not measured:
        return plots.changes_by_round([entry.changed for entry in checkpoint.history])
    _, predictions, truth = measured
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
    """The figure as an address that a page can hold. The browser's fonts draw its text."""
    if figure is None:
        return ""
    out = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lftl"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(out, format="svg", metadata={"Date": None})
    return data_address(out.getvalue(), "svg+xml")
