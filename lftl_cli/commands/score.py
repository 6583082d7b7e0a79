import sys
from pathlib import Path
from typing import Any

import click

from lftl_cli import options
from lftl_cli.terminal import say


@click.command("score", cls=options.Command)
@options.cur
@options.module
@click.option("--prev", type=options.PATH, help="The model to contrast with. Default: the parent.")
@options.pool
@click.option("--budget", metavar="N|N%", help="The batch's size. Default: the last round's.")
@click.option("--audit", default=0, metavar="N", help="Add N random images, to measure accuracy.")
@click.option(
    "--format",
    "format_",
    default="csv",
    type=click.Choice(["csv", "html", "folder", "label-studio", "cvat"]),
    help="Also write the batch in this form, at --out.",
)
@click.option("--out", type=options.PATH, help="The file or folder for --format.")
@options.force
@options.recipe
@options.with_settings(strategy=options.strategy, guide=options.guide, seed=options.seed)
@options.describe
@options.device
def command(
    cur: Path,
    prev: Path | None,
    pool: tuple[Path, ...] | None,
    budget: str | None,
    audit: int,
    format_: str,
    out: Path | None,
    force: bool,
    recipe: str | None,
    settings: dict[str, Any],
    describe: Path | None,
    device: str,
) -> None:
    """Print the images to label next, as CSV.

    --cur and --prev also take .npy files of logits; an image is then a row number.
    """
    from lftl import rounds
    from lftl.annotation.formats.spreadsheet import print_batch

    if format_ != "csv":
        out = out or Path(f"{cur.name}-batch{'.html' * (format_ == 'html')}")
    batch = rounds.score(
        cur,
        prev=prev,
        pool=pool,
        budget=budget,
        audit=audit,
        out=out,
        format=format_,
        force=force,
        describe=describe,
        recipe=recipe,
        device=device,
        **settings,
    )
    if out:
        say(f"Wrote {out}, with {len(batch.images)} images.")
    print_batch(batch, sys.stdout)
