"""Temperature scaling on the audit, so that a confidence says how often the model is right."""

import numpy as np

from lftl.annotation.ledger import placed
from lftl.config.settings import Recipe
from lftl.data.pool import Pool
from lftl.store.checkpoint import Labels
from lftl.utils.arrays import Floats, Rows, softmax

_LOG_TEMPERATURES = np.linspace(-3, 3, 121)


def audit_temperature(logits: Floats, labels: Labels, pool: Pool, recipe: Recipe) -> float:
    """For the (N, C) `logits` of a model that has not learnt the audit. 1 without an audit."""
    rows, entries = placed(labels, labels.auditing, pool)
    return fit_temperature(logits[rows], labels.classes[entries], recipe.temperature_spread)


def fit_temperature(logits: Floats, classes: Rows, spread: float) -> float:
    """The most probable one. Its logarithm has a normal prior, so few labels move it little."""
    if not len(classes) or not spread:
        return 1.0
    logits, costs = logits.astype(np.float64), (_LOG_TEMPERATURES / spread) ** 2 / 2
    for at, temperature in enumerate(np.exp(_LOG_TEMPERATURES)):
        belief = softmax(logits / temperature)[np.arange(len(classes)), classes]
        costs[at] -= np.log(belief.clip(min=1e-300)).sum()
    return float(np.exp(_LOG_TEMPERATURES[costs.argmin()]))
