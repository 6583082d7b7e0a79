from pathlib import Path

import click

from lftl_cli import options
from lftl_cli.terminal import say


@click.command("train-source")
@click.option("--data", required=True, type=options.PATH, help="Class folders or a labelled list.")
@options.out
@click.option("--backbone", metavar="NAME|FILE", help="A timm name, such as resnet18.tv_in1k.")
@click.option("--weights", metavar="FILE|none", help="Local weights for the backbone, or none.")
@click.option("--epochs", type=int, help="Default: the recipe's.")
@click.option("--recipe", default="default", metavar="NAME|FILE", show_default=True)
@options.guide
@options.assignments
@options.seed
@options.device
@options.force
def command(
    data: Path,
    out: Path,
    backbone: str | None,
    weights: str | None,
    epochs: int | None,
    recipe: str,
    guide: str | None,
    assignments: tuple[str, ...],
    seed: int | None,
    device: str,
    force: bool,
) -> None:
    """Train a first model on labelled source images."""
    from lftl import rounds

    settings = options.settings(
        assignments,
        guide=guide,
        backbone=backbone,
        backbone_weights=weights,
        source_epochs=epochs,
        seed=seed,
    )
    trained = rounds.train_source(data, out, recipe=recipe, device=device, force=force, **settings)
    say(f"Wrote {out}, with {len(trained.model.classes)} classes.")
