from pathlib import Path
from typing import Any

import click

from lftl_cli import options
from lftl_cli.results import describe_inputs
from lftl_cli.terminal import say


@click.command("init")
@click.option("--classes", required=True, type=options.PATH, help="Class names, one on each line.")
@options.out
@click.option("--recipe", default="default", metavar="NAME|FILE", show_default=True)
@options.with_settings(
    backbone=options.backbone,
    backbone_weights=options.backbone_weights,
    guide=options.guide,
    seed=options.seed,
)
@options.force
def command(classes: Path, out: Path, recipe: str, settings: dict[str, Any], force: bool) -> None:
    """Make the first checkpoint from class names and a pretrained backbone."""
    from lftl.porting import init_model

    model = init_model(classes, out, recipe=recipe, force=force, **settings).model
    say(f"Wrote {out}: {model.architecture.backbone}, with {len(model.classes)} classes to learn.")
    say(describe_inputs(model.preprocessing))
