from pathlib import Path
from typing import Any

import click

from lftl_cli import options
from lftl_cli.terminal import say


@click.command("train-source")
@click.option("--data", required=True, type=options.PATH, help="Class folders or a labelled list.")
@options.out
@click.option("--recipe", default="default", metavar="NAME|FILE", show_default=True)
@options.with_settings(
    backbone=options.backbone,
    backbone_weights=options.backbone_weights,
    source_epochs=click.option(
        "--epochs", "source_epochs", type=int, help="Default: the recipe's."
    ),
    guide=options.guide,
    seed=options.seed,
)
@options.device
@options.force
def command(
    data: Path,
    out: Path,
    recipe: str,
    settings: dict[str, Any],
    device: str,
    force: bool,
) -> None:
    """Train a first model on labelled source images."""
    from lftl import rounds

    trained = rounds.train_source(data, out, recipe=recipe, device=device, force=force, **settings)
    say(f"Wrote {out}, with {len(trained.model.classes)} classes.")
