"""Several recipes, strategies and seeds on one pool, summed up round by round."""

import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from lftl import rounds
from lftl.config.recipe_files import load_recipe
from lftl.config.settings import Recipe
from lftl.data.descriptions import DescriptionSource
from lftl.errors import LftlError
from lftl.sampling.registry import find_strategy
from lftl.simulation import simulate

_MEASURES = ("accuracy", "mean_class_accuracy", "accuracy_unqueried", "seconds")


@dataclass(frozen=True)
class Run:
    """One recipe and strategy with one seed. `rounds` holds `RoundResult.as_dict` entries."""

    name: str
    seed: int
    rounds: list[dict[str, Any]]


def compare(
    cur: rounds.CheckpointSource,
    pool: str | Path | None,
    out: str | Path | None,
    *,
    recipes: Sequence[str] = (),
    strategies: Sequence[str] = (),
    seeds: Sequence[int | str] = (),
    describe: DescriptionSource | None = None,
    device: str = "auto",
    **settings: object,
) -> Iterator[Run]:
    """Run every combination, in `out/NAME/seedN`. The runs share decoding and the source's pass."""
    checkpoint = rounds.described(rounds.open_checkpoint(cur), describe)
    numbers = list(dict.fromkeys(Recipe().updated({"seed": seed}).seed for seed in seeds))
    arms: dict[str, Recipe] = {}
    for recipe, strategy in product(
        dict.fromkeys(recipes or [""]), dict.fromkeys(strategies or [""])
    ):
        changes = settings | ({"strategy": strategy} if strategy else {})
        chosen = load_recipe(recipe or checkpoint.recipe, changes)
        rounds.check_strategy_was_asked_for(chosen, changes)
        find_strategy(chosen.strategy)
        name = "+".join(filter(None, [Path(recipe).stem, strategy])) or chosen.strategy
        if arms.setdefault(name, chosen) != chosen:
            raise LftlError(f"Two recipes are both named {name}. Rename one of the files.")
    for name, chosen in arms.items():
        for seed in numbers or [chosen.seed]:
            folder = Path(out, re.sub(r"[^\w+.-]", "_", name), f"seed{seed}") if out else None
            results = simulate(
                checkpoint,
                pool,
                folder,
                recipe=chosen,
                device=device,
                seed=seed,
                strategy=chosen.strategy,
            )
            yield Run(name, seed, [result.as_dict() for result in results])


def summarise(runs: Sequence[Run]) -> dict[str, list[dict[str, Any]]]:
    """For each name and round, the mean and the sample standard deviation over seeds."""
    by_name: dict[str, list[Run]] = {}
    for run in runs:
        by_name.setdefault(run.name, []).append(run)
    return {
        name: [_over_seeds(entries) for entries in zip(*(r.rounds for r in seeds), strict=True)]
        for name, seeds in by_name.items()
    }


def _over_seeds(entries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    summary = {"round": entries[0]["round"], "labels": entries[0]["labels"], "seeds": len(entries)}
    for measure in _MEASURES:
        values = [entry[measure] for entry in entries if entry[measure] is not None]
        summary[measure] = statistics.fmean(values) if values else None
        summary[f"{measure}_std"] = statistics.stdev(values) if len(values) > 1 else None
    return summary
