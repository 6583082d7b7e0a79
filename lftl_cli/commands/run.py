from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lftl_cli import options
from lftl_cli.results import follow, print_comparison, print_rounds
from lftl_cli.terminal import print_json, say

if TYPE_CHECKING:
    from lftl.comparison import Run


def _listed(_context: click.Context, _option: click.Parameter, values: Sequence[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


@click.command("run", cls=options.Command)
@options.cur
@options.module
@options.pool
@options.keep
@click.option("--out", required=True, type=options.PATH, help="The folder for the checkpoints.")
@click.option("--recipe", "recipes", multiple=True, callback=_listed, metavar="NAME|FILE,...")
@click.option("--strategy", "strategies", multiple=True, callback=_listed, metavar="NAME,...")
@click.option("--seed", "seeds", multiple=True, callback=_listed, metavar="N,...")
@options.with_settings(
    total_budget=click.option(
        "--budget", "total_budget", metavar="N|N%", help="Labels in total. Default: the recipe's."
    ),
    rounds=click.option("--rounds", type=int, help="Default: the recipe's."),
    guide=options.guide,
)
@options.describe
@options.device
@options.as_json
def command(
    cur: Path,
    pool: tuple[Path, ...] | None,
    keep: tuple[Path, ...],
    out: Path,
    recipes: list[str],
    strategies: list[str],
    seeds: list[str],
    settings: dict[str, Any],
    describe: Path | None,
    device: str,
    as_json: bool,
) -> None:
    """Run the whole loop on a labelled pool, whose labels play the labeller.

    It resumes where it stopped. Give several recipes, strategies or seeds to compare them.
    """
    from lftl.comparison import compare
    from lftl.simulation import simulate

    if max(len(recipes), len(strategies), len(seeds)) > 1:
        runs = compare(
            cur,
            pool,
            out,
            recipes=recipes,
            strategies=strategies,
            seeds=seeds,
            keep=keep,
            describe=describe,
            device=device,
            **settings,
        )
        _report_comparison(runs, out, as_json)
        return
    settings |= {
        key: given[0] for key, given in (("strategy", strategies), ("seed", seeds)) if given
    }
    recipe = recipes[0] if recipes else None
    entries = follow(
        simulate(
            cur, pool, out, keep=keep, describe=describe, recipe=recipe, device=device, **settings
        )
    )
    if as_json:
        print_json({"rounds": entries})
    else:
        print_rounds(entries)


def _report_comparison(pending: Iterable["Run"], out: Path, as_json: bool) -> None:
    from lftl.comparison import write_comparison

    runs = []
    for run in pending:
        runs.append(run)
        say(f"{run.name}, seed {run.seed}: {run.rounds[-1]['accuracy']:.1%}")
    report = write_comparison(runs, out)
    say(f"Wrote comparison.json and comparison.png in {out}.")
    if as_json:
        print_json(report)
    else:
        print_comparison(report["summary"])
