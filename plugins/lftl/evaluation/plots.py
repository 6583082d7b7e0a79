"""Figures for comparisons and reports."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lftl.utils.arrays import Floats, Mask, Rows

_MOST_NAMES = 40
Curves = Mapping[str, Sequence[Mapping[str, Any]]]


def learning_curves(curves: Curves) -> Figure:
    """A line for each name, from entries with `labels`, `accuracy` and maybe `accuracy_std`."""
    figure = _figure(7, 4.2)
    axes = figure.subplots()
    for number, (name, entries) in enumerate(curves.items()):
        labels = [entry["labels"] for entry in entries]
        mean = np.array([100 * entry["accuracy"] for entry in entries])
        spread = np.array([100 * (entry.get("accuracy_std") or 0) for entry in entries])
        style = "o-" if number < 10 else "s--"  # the colours repeat after ten
        (line,) = axes.plot(labels, mean, style, markersize=3.5, label=_text(name))
        axes.fill_between(
            labels, mean - spread, mean + spread, color=line.get_color(), alpha=0.15, lw=0
        )
    axes.set(xlabel="labels", ylabel="accuracy (%)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, fontsize="small")
    return figure


def changes_by_round(changed: Sequence[int]) -> Figure:
    figure = _figure(7, 3.2)
    axes = figure.subplots()
    axes.bar([str(number) for number in range(1, len(changed) + 1)], changed)
    axes.set(xlabel="round", ylabel="predictions changed")
    return figure


def confusion_matrix(truth: Rows, predicted: Rows, classes: Sequence[str]) -> Figure | None:
    """Of the classes that occur, unless they are too many to read."""
    if len(shown := np.union1d(truth, predicted)) > _MOST_NAMES:
        return None
    counts = np.zeros((len(shown), len(shown)), int)
    np.add.at(counts, (shown.searchsorted(truth), shown.searchsorted(predicted)), 1)
    side, names = 3.5 + 0.15 * len(shown), [_text(classes[index]) for index in shown]
    figure = _figure(side + 0.5, side)
    axes = figure.subplots()
    axes.imshow(counts, cmap="Blues")
    axes.set_xticks(range(len(shown)), names, rotation=90, fontsize=8)
    axes.set_yticks(range(len(shown)), names, fontsize=8)
    axes.set(xlabel="predicted", ylabel="true")
    for row, column in np.argwhere(counts):
        colour = "white" if counts[row, column] > counts.max() / 2 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", size=7, color=colour)
    return figure


def pool_map(places: Floats, predicted: Rows, queried: Mask, classes: Sequence[str]) -> Figure:
    figure = _figure(7.5, 6)
    axes = figure.subplots()
    present, of_point, counts = np.unique(predicted, return_inverse=True, return_counts=True)
    largest_first = np.argsort(-counts)
    colours = [f"C{rank % 10}" for rank in np.argsort(largest_first)[of_point]]
    axes.scatter(places[:, 0], places[:, 1], s=8, color=colours, alpha=0.6, linewidths=0)
    box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
    reach = 0.1 * np.ptp(places)  # a class may lie in several clumps, so name the densest
    for index in present[largest_first[:_MOST_NAMES]]:
        own = places[predicted == index]
        densest = (np.linalg.norm(own[:, None] - own, axis=2) < reach).sum(axis=1).argmax()
        axes.annotate(_text(classes[index]), tuple(own[densest]), size=9, bbox=box)
    axes.scatter(
        places[queried, 0], places[queried, 1], s=50, facecolors="none", edgecolors="black"
    )
    axes.set_axis_off()
    return figure


def _figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), dpi=110, layout="constrained")


def _text(name: str) -> str:
    """Dollar signs would start matplotlib's maths, and SVG cannot hold control characters."""
    return "".join(c if c.isprintable() else "?" for c in name[:40]).replace("$", r"\$")
