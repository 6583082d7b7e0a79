import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from lftl_cli import options
from lftl_cli.terminal import say

if TYPE_CHECKING:
    from lftl.loop.scoring import Batch


@click.command("score")
@options.cur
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
    pool: Path | None,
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
    from lftl.annotation.formats.registry import write_batch
    from lftl.store.atomic import atomic_path, check_free

    if format_ != "csv":
        out = out or Path(f"{cur.name}-batch{'.html' * (format_ == 'html')}")
        classes = rounds.open_checkpoint(cur).model.classes
    if out:
        check_free(out, force)
    batch = rounds.score(
        cur,
        prev=prev,
        pool=pool,
        budget=budget,
        audit=audit,
        describe=describe,
        recipe=recipe,
        device=device,
        **settings,
    )
    if out and format_ == "csv":
        with (
            atomic_path(out, overwrite=force) as partial,
            partial.open("w", encoding="utf-8-sig", errors="surrogateescape") as file,
        ):
            _write_csv(file, batch, audit)
    elif out:
        write_batch(format_, out, batch.questions, classes, force)
    if out:
        say(f"Wrote {out}, with {len(batch.images)} images.")
    _write_csv(sys.stdout, batch, audit)


def _write_csv(out: TextIO, batch: "Batch", audit: int) -> None:
    from lftl.data.tables import write_table

    columns: dict[str, Sequence[str | float]] = {
        "image": batch.images,
        "score": batch.scores,
        "predicted": batch.predicted,
        "label": [""] * len(batch.images),
    }
    if audit:  # so that the file itself says which answers are never trained on
        columns["ticket"] = [str(question.ticket) for question in batch.questions]
    write_table(out, list(columns), zip(*columns.values(), strict=True))
