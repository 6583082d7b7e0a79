"""Several recipes, strategies and seeds on one pool, summed up round by round."""

import json
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from lftl.config.recipe_files import effective_part, load_recipe
from lftl.config.settings import Recipe
from lftl.data.descriptions import DescriptionSource
from lftl.data.listing import Places
from lftl.errors import LftlError
from lftl.loop.arguments import (
    CheckpointSource,
    check_strategy_was_asked_for,
    described,
    open_checkpoint,
)
from lftl.sampling.registry import find_strategy
from lftl.simulation import simulate
from lftl.store.atomic import atomic_path

_MEASURES = ("accuracy", "mean_class_accuracy", "accuracy_unqueried", "seconds")


@dataclass(frozen=True)
class Run:
    """One recipe and strategy with one seed. `rounds` holds `RoundResult.as_dict` entries."""

    name: str
    seed: int
    rounds: list[dict[str, Any]]


def compare(
    cur: CheckpointSource,
    pool: Places | None,
    out: str | Path | None,
    *,
    recipes: Sequence[str] = (),
    strategies: Sequence[str] = (),
    seeds: Sequence[int | str] = (),
    keep: Places = (),
    describe: DescriptionSource | None = None,
    device: str = "auto",
    **settings: object,
) -> Iterator[Run]:
    """Run every combination, in `out/NAME/seedN`. The runs share decoding and the source's pass."""
    checkpoint = described(open_checkpoint(cur), describe)
    numbers = list(dict.fromkeys(Recipe().updated({"seed": seed}).seed for seed in seeds))
    arms: dict[str, Recipe] = {}
    parts = {r: effective_part(settings, r, checkpoint.recipe) for r in recipes or [""]}
    # A setting need only act in one of the recipes. If it acts in none, loading refuses it.
    idle = {k: v for k, v in settings.items() if not any(k in part for part in parts.values())}
    for recipe, strategy in product(parts, dict.fromkeys(strategies or [""])):
        changes = parts[recipe] | idle | ({"strategy": strategy} if strategy else {})
        chosen = load_recipe(recipe, changes, checkpoint.recipe)
        check_strategy_was_asked_for(chosen, changes)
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
                keep=keep,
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


def write_comparison(runs: Sequence[Run], out: str | Path) -> dict[str, Any]:
    """Write `comparison.json` and `comparison.png` in the folder `out`, and give the former."""
    from lftl.evaluation.plots import learning_curves  # matplotlib is slow to import

    summary = summarise(runs)
    report = {"summary": summary, "runs": [vars(run) for run in runs]}
    with atomic_path(Path(out, "comparison.json"), overwrite=True) as partial:
        partial.write_text(json.dumps(report, indent=2))
    with atomic_path(Path(out, "comparison.png"), overwrite=True) as partial:
        learning_curves(summary).savefig(partial, format="png")
    return report


def _over_seeds(entries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    summary = {"round": entries[0]["round"], "labels": entries[0]["labels"], "seeds": len(entries)}
    for measure in _MEASURES:
        values = [entry[measure] for entry in entries if entry[measure] is not None]
        summary[measure] = statistics.fmean(values) if values else None
        summary[f"{measure}_std"] = statistics.stdev(values) if len(values) > 1 else None
    return summary
