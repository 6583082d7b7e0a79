"""Results that more than one command shows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lftl.config.preprocessing import Preprocessing, written
from lftl_cli.terminal import percent, print_table, say

if TYPE_CHECKING:
    from lftl.simulation import RoundResult


def describe_inputs(inputs: Preprocessing) -> str:
    how = "resized to cover" if inputs.keep_aspect else "both sides resized to"
    if inputs.keep_aspect and isinstance(inputs.resize, int):
        how = "the shorter side resized to"
    colours = "grey" if inputs.channels == 1 else "BGR" if inputs.bgr else "RGB"
    return (
        f"Inputs: {colours}, {how} {written(inputs.resize)} ({inputs.interpolation}), centre crop "
        f"{written(inputs.crop)}, scaled to 0..1, mean {list(inputs.mean)}, std {list(inputs.std)}."
    )


def follow(results: Iterable["RoundResult"]) -> list[dict[str, Any]]:
    """Run the rounds, with a line as each ends."""
    entries: list[dict[str, Any]] = []
    for result in results:
        entries.append(entry := result.as_dict())
        say(f"Round {entry['round']}: {entry['labels']} labels, {result.evaluation.accuracy:.1%}")
    return entries


def print_rounds(entries: Sequence[Mapping[str, Any]]) -> None:
    shares = ("accuracy", "accuracy_unqueried", "mean_class_accuracy")
    print_table(
        ("round", "labels", "accuracy", "unqueried", "class mean", "seconds"),
        (
            (e["round"], e["labels"], *(percent(e[key]) for key in shares), f"{e['seconds']:.1f}")
            for e in entries
        ),
    )


def print_comparison(summary: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    """Accuracy by number of labels: the mean and, with several seeds, the standard deviation."""
    counts = sorted({entry["labels"] for entries in summary.values() for entry in entries})
    rows = []
    for name, entries in summary.items():
        cells = {entry["labels"]: _mean_and_spread(entry) for entry in entries}
        rows.append((name, entries[0]["seeds"], *(cells.get(count, "") for count in counts)))
    print_table(("accuracy (%) by labels", "seeds", *map(str, counts)), rows)


def _mean_and_spread(entry: Mapping[str, Any]) -> str:
    spread = "" if entry["accuracy_std"] is None else f" ± {100 * entry['accuracy_std']:.1f}"
    return f"{100 * entry['accuracy']:.1f}{spread}"
