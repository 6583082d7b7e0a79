"""Objectives by name."""

import pkgutil
from typing import TYPE_CHECKING

from lftl.config.settings import Recipe
from lftl.errors import LftlError
from lftl.utils.entry_points import registered

if TYPE_CHECKING:
    from lftl.training.objectives.base import Objective

ENTRY_POINT_GROUP = "lftl.objectives"
OBJECTIVES = {
    "vpa": "lftl.training.objectives.vpa:Vpa",
    "distillation": "lftl.training.objectives.distillation:Distillation",
    "shot": "lftl.training.objectives.shot:Shot",
    "shot-plus-plus": "lftl.training.objectives.shot_plus_plus:ShotPlusPlus",
    "sfda2": "lftl.training.objectives.sfda2:Sfda2",
}


def check_objective(recipe: Recipe) -> str:
    """Where the recipe's objective is defined: in lftl, or in a package that registered it."""
    return OBJECTIVES.get(recipe.objective_name) or registered(
        "objective", recipe.objective, ENTRY_POINT_GROUP, OBJECTIVES
    )


def find_objective(recipe: Recipe) -> type["Objective"]:
    target = check_objective(recipe)
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise LftlError(f"The objective {recipe.objective} cannot be imported: {error}.") from None
