"""Accuracy against labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Curves = Mapping[str, Sequence[Mapping[str, Any]]]


def learning_curves(curves: Curves) -> Figure:
    figure = Figure(figsize=(7, 4.2), dpi=130, layout="constrained")
    draw_curves(figure.subplots(), curves)
    return figure


def draw_curves(axes: Axes, curves: Curves) -> None:
    """A line for each name, from entries with `labels`, `accuracy` and maybe `accuracy_std`."""
    for number, (name, entries) in enumerate(curves.items()):
        labels = [entry["labels"] for entry in entries]
        mean = np.array([100 * entry["accuracy"] for entry in entries])
        spread = np.array([100 * (entry.get("accuracy_std") or 0) for entry in entries])
        style = "o-" if number < 10 else "s--"  # the colours repeat after ten
        (line,) = axes.plot(labels, mean, style, markersize=3.5, label=name.replace("$", r"\$"))
        axes.fill_between(
            labels, mean - spread, mean + spread, color=line.get_color(), alpha=0.15, lw=0
        )
    axes.set(xlabel="labels", ylabel="accuracy (%)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, fontsize="small")
