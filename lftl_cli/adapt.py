from pathlib import Path

import click

from lftl_cli import options
from lftl_cli.terminal import say


@click.command("adapt")
@options.cur
@options.pool
@click.option("--labels", multiple=True, type=options.PATH, help="Answers. May be repeated.")
@options.out
@options.strategy
@options.recipe
@options.guide
@options.assignments
@options.seed
@options.device
@options.force
def command(
    cur: Path,
    pool: Path | None,
    labels: tuple[Path, ...],
    out: Path,
    strategy: str | None,
    recipe: str | None,
    guide: str | None,
    assignments: tuple[str, ...],
    seed: int | None,
    device: str,
    force: bool,
) -> None:
    """Adapt the model to the pool, with all labels so far."""
    from lftl import rounds

    settings = options.settings(assignments, guide=guide, strategy=strategy, seed=seed)
    adapted = rounds.adapt(
        cur, labels, out, pool=pool, recipe=recipe, device=device, force=force, **settings
    )
    last = adapted.history[-1]
    say(f"Wrote {out}: round {last.round}, {last.labels} labels, {last.changed} new predictions.")
