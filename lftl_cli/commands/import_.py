from pathlib import Path
from typing import Any

import click

from lftl.config.preprocessing import INTERPOLATIONS
from lftl_cli import options
from lftl_cli.results import describe_inputs
from lftl_cli.terminal import say


@click.command("import")
@click.option("--weights", type=options.PATH, help="A state dict, checkpoint or safetensors file.")
@click.option("--backbone", metavar="NAME", help="Their architecture in torchvision or timm.")
@click.option("--shot", type=options.PATH, help="A folder with SHOT's source_F, B and C.pt.")
@click.option("--hub", metavar="NAME|FOLDER", help="A Hugging Face image classifier.")
@click.option("--classes", type=options.PATH, help="Class names, in the order of the outputs.")
@options.out
@click.option("--resize", type=int, help="This and the next five default to the library's.")
@click.option("--crop", type=int)
@click.option("--mean", type=float, nargs=3)
@click.option("--std", type=float, nargs=3)
@click.option("--interpolation", type=click.Choice(INTERPOLATIONS))
@click.option("--keep-aspect/--stretch", default=None, help="Resize the shorter side, or both.")
@click.option("--recipe", default="default", metavar="NAME|FILE", show_default=True)
@options.with_settings(guide=options.guide)
@options.force
def command(out: Path, recipe: str, settings: dict[str, Any], **given: Any) -> None:
    """Make the first checkpoint from a model that you already have."""
    from lftl.porting import import_model

    arguments = {name: value for name, value in given.items() if value is not None}
    model = import_model(out=out, recipe=recipe, settings=settings, **arguments).model
    say(f"Wrote {out}, with {len(model.classes)} classes. {describe_inputs(model.preprocessing)}")
    say("If your model was trained on other inputs, import it again with the options for them.")
