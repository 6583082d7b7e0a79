from pathlib import Path
from typing import Any

import click

from lftl_cli import options
from lftl_cli.terminal import say


@click.command("adapt", cls=options.Command)
@options.cur
@options.module
@options.pool
@options.keep
@click.option(
    "--labels",
    multiple=True,
    type=options.PATH,
    help="Answers, as one or more files or folders. The last wins.",
)
@options.out
@click.option("--final", is_flag=True, help="Also train on the audit, for the last model.")
@options.recipe
@options.with_settings(strategy=options.strategy, guide=options.guide, seed=options.seed)
@options.describe
@options.device
@options.force
def command(
    cur: Path,
    pool: tuple[Path, ...] | None,
    keep: tuple[Path, ...],
    labels: tuple[Path, ...],
    out: Path,
    final: bool,
    recipe: str | None,
    settings: dict[str, Any],
    describe: Path | None,
    device: str,
    force: bool,
) -> None:
    """Adapt the model to the pool, with all labels so far."""
    from lftl import rounds
    from lftl.evaluation.audit import audit

    adapted = rounds.adapt(
        cur,
        labels,
        out,
        pool=pool,
        keep=keep,
        final=final,
        describe=describe,
        recipe=recipe,
        device=device,
        force=force,
        **settings,
    )
    last = adapted.history[-1]
    say(f"Wrote {out}: round {last.round}, {last.labels} labels, {last.changed} new predictions.")
    for line in last.findings:
        say(line)
    if audited := audit(adapted):
        say(str(audited))
        change = audited.versus_previous
        if change and change.verdict == "worse" and not audited.final:
            say(f"This round is worse. To go back, continue from {cur}.")
