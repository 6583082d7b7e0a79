"""Label budgets: a count, or a share of the pool."""

import re
from itertools import pairwise

from lftl.errors import LftlError

Budget = int | str
_BUDGET = re.compile(r"(?P<count>\d+)|(?P<percent>\d*\.?\d+)\s*%")


def label_count(budget: Budget, pool_size: int) -> int:
    """How many labels `budget` (50, "50" or "5%") stands for. A share is at least one label."""
    match = _BUDGET.fullmatch(str(budget).strip())
    if not match or float(match["count"] or match["percent"]) == 0:
        raise LftlError(
            f"The budget is {budget!r}, but must be a count above zero such as 50, "
            "or a share of the pool such as 5%."
        )
    if match["count"]:
        return int(match["count"])
    return max(1, round(pool_size * float(match["percent"]) / 100))


def batch_sizes(total: int, rounds: int) -> list[int]:
    """Spread `total` labels evenly over the rounds."""
    if total < rounds:
        raise LftlError(
            f"A budget of {total} labels cannot fill {rounds} rounds. "
            "Raise --budget or lower --rounds."
        )
    so_far = [(2 * total * done + rounds) // (2 * rounds) for done in range(rounds + 1)]
    return [after - before for before, after in pairwise(so_far)]
