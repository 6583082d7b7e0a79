"""Strategies by name."""

import pkgutil
import sys
from pathlib import Path

import numpy as np

from lftl.errors import LftlError
from lftl.sampling import geometry, uncertainty
from lftl.sampling.candidates import Candidates, Picks, Strategy
from lftl.sampling.coverage import coverage
from lftl.sampling.modal_style import from_modal_style
from lftl.utils.entry_points import registered

ENTRY_POINT_GROUP = "lftl.strategies"
STRATEGIES: dict[str, Strategy] = {
    "coverage": coverage,
    "cas": uncertainty.cas,
    "random": uncertainty.random,
    "entropy": uncertainty.entropy,
    "least-confidence": uncertainty.least_confidence,
    "margin": uncertainty.margin,
    "bald": uncertainty.bald,
    "kmeans": geometry.kmeans,
    "kcenter": geometry.kcenter,
}
_CHOICES = ("package.module:function", *STRATEGIES)


def find_strategy(name: str) -> Strategy:
    """A built-in name, a name that a package registered, or `package.module:function`."""
    if built_in := STRATEGIES.get(name.lower().replace("_", "-")):
        return built_in
    target = name if ":" in name else registered("strategy", name, ENTRY_POINT_GROUP, _CHOICES)
    sys.path.append(str(Path.cwd()))  # a console script does not look in the working directory
    try:
        return from_modal_style(name, pkgutil.resolve_name(target))
    except (ImportError, AttributeError, ValueError) as error:
        raise LftlError(f"The strategy {name} cannot be imported: {error}.") from None
    finally:
        sys.path.pop()


def pick(candidates: Candidates, count: int) -> Picks:
    """Choose `count` candidates with the strategy that their recipe names."""
    if not len(candidates):
        raise LftlError("The pool has no unlabelled samples left. Add some to go on.")
    if not isinstance(count, int | np.integer) or not 1 <= count <= len(candidates):
        raise LftlError(
            f"The batch size is {count!r}, but must be a whole number from 1 to "
            f"{len(candidates)}, the number of unlabelled samples."
        )
    return find_strategy(candidates.recipe.strategy)(candidates, int(count))
