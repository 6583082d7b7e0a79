"""Whether more labels are worth their time, from evidence that needs no test set."""

import math
from dataclasses import dataclass

import numpy as np

from lftl.annotation.ledger import placed, unlabelled_rows
from lftl.config.settings import Recipe
from lftl.evaluation.audit import Audit
from lftl.loop.outputs import pool_of
from lftl.store.checkpoint import Checkpoint, PoolOutputs
from lftl.store.hdf5 import rows_of
from lftl.training.targets import Targets
from lftl.utils.arrays import Floats, Rows

_SAMPLE = 10_000  # rows are ordered by a hash, so the first ones are a random sample


@dataclass(frozen=True)
class Advice:
    stop: bool
    reason: str

    def __str__(self) -> str:
        return f"{'You can stop' if self.stop else 'Go on labelling'}. {self.reason}"


def advise(checkpoint: Checkpoint, audit: Audit | None, target: float | None = None) -> Advice:
    """`target` is an accuracy that would be enough, from 0 to 1. Only the audit can show it."""
    by_gain = _by_gain(checkpoint)
    if target is None:
        return by_gain
    goal = f"the target of {100 * target:g}%"
    if audit is None:
        return Advice(by_gain.stop, f"{by_gain.reason} Only an audit can show {goal}.")
    low, high = audit.interval
    if low >= target:
        return Advice(True, f"The audit's whole interval, from {low:.0%} up, meets {goal}.")
    verdict = f"The model misses {goal}."
    if high >= target:
        verdict = f"The audit is too small to tell whether the model meets {goal}."
    return Advice(by_gain.stop, f"{by_gain.reason} {verdict}")


def gain_per_doubling(
    targets: Targets, predictions: Rows, labels: Rows, recipe: Recipe
) -> float | None:
    """The accuracy that twice the labels brought of late, as the `targets` judge it.

    `predictions` is (N, models), the latest last, and -1 where a model did not see an image.
    `labels` is (models,), how many each had. None if no two are far enough apart.
    """
    are_apart = np.minimum(labels, labels[-1] - labels) >= recipe.stop_labels
    if not len(earlier := np.flatnonzero(are_apart & (predictions >= 0).any(axis=0))):
        return None
    doublings = np.log2(labels[-1] / labels[earlier])
    nearest = abs(doublings - 1).argmin()
    seen = np.flatnonzero(predictions[:, earlier[nearest]] >= 0)
    then, now = (targets[seen].shortfall(predictions[seen, at]) for at in (earlier[nearest], -1))
    return float((then - now) / doublings[nearest])


def _by_gain(checkpoint: Checkpoint) -> Advice:
    whole, ledger, recipe = checkpoint.pool, checkpoint.labels, checkpoint.recipe
    if not whole or (pool := checkpoint.sample or whole).past_predictions is None:
        return Advice(False, "No round has run yet.")
    if not len(unlabelled_rows(ledger, pool_of(whole))):
        return Advice(True, "Every image has an answer.")
    rows = unlabelled_rows(ledger, pool_of(pool))[:_SAMPLE]
    _, entries = placed(ledger, ledger.trained, pool_of(pool))
    logits = rows_of(pool.logits, rows)
    predictions = np.column_stack([rows_of(pool.past_predictions, rows), logits.argmax(axis=1)])
    learnt = np.sort(np.maximum(ledger.rounds, ledger.released)[entries])
    labels = np.searchsorted(learnt, np.arange(predictions.shape[1]), side="right")
    targets = _judge(pool, rows, checkpoint.probabilities(logits))
    if (gain := gain_per_doubling(targets, predictions, labels, recipe)) is None:
        fewest = recipe.stop_labels
        return Advice(False, f"To judge takes {fewest} labels, and {fewest} more in later rounds.")
    points = math.floor(1000 * max(gain, 0)) / 10
    return Advice(
        gain < recipe.stop_gain,
        f"Of late, twice the labels have brought about {points:g} points of accuracy.",
    )


def _judge(pool: PoolOutputs, rows: Rows, own: Floats) -> Targets:
    """The teacher, or without one the latest model's `own` probabilities."""
    table = own if pool.consensus is None else rows_of(pool.consensus, rows)
    return Targets.of(table, None if pool.other is None else rows_of(pool.other, rows))
