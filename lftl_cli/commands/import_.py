from pathlib import Path
from typing import Any

import click

from lftl.config.preprocessing import INTERPOLATIONS
from lftl_cli import options
from lftl_cli.results import describe_inputs
from lftl_cli.terminal import say


@click.command("import", cls=options.Command)
@click.option(
    "--weights", type=options.PATH, help="A state dict, checkpoint, safetensors or ONNX file."
)
@click.option(
    "--backbone",
    metavar="NAME",
    help="Their architecture in torchvision or timm. Default: a guess.",
)
@click.option(
    "--module", metavar="PACKAGE:BUILD", help="Your own code that builds the model, or a .pt2 file."
)
@click.option("--shot", type=options.PATH, help="A folder with SHOT's source_F, B and C.pt.")
@click.option("--hub", metavar="NAME|FOLDER", help="A Hugging Face image classifier.")
@click.option("--classes", type=options.PATH, help="Class names, in the order of the outputs.")
@options.out
@click.option(
    "--check", type=options.PATH, help="Labelled images or the model's own predictions to test on."
)
@click.option("--key", metavar="NAME", help="Which of a file's sets of weights, such as model_ema.")
@click.option("--activation", metavar="NAME", help="In a head of several layers. Default: relu.")
@click.option(
    "--transform-input/--no-transform-input", default=None, help="For Inception and GoogLeNet."
)
@click.option("--resize", metavar="N|HxW", help="This and the next six default to the library's.")
@click.option("--crop", metavar="N|HxW")
@click.option("--mean", type=float, multiple=True, help="One number, or one for each channel.")
@click.option("--std", type=float, multiple=True)
@click.option("--interpolation", type=click.Choice(INTERPOLATIONS))
@click.option("--keep-aspect/--stretch", default=None, help="Resize the shorter side, or both.")
@click.option("--bgr/--rgb", default=None, help="The order of the channels.")
@click.option("--recipe", default="default", metavar="NAME|FILE", show_default=True)
@options.with_settings(guide=options.guide)
@options.force
def command(out: Path, recipe: str, settings: dict[str, Any], **given: Any) -> None:
    """Make the first checkpoint from a model that you already have."""
    from lftl.porting import import_model

    arguments = {name: value for name, value in given.items() if value not in (None, ())}
    is_code = not arguments.get("module", ".pt2").lower().endswith(".pt2")
    if is_code and "weights" not in arguments:
        say("There is no --weights, so the model has those that your code gave it.")
    model = import_model(out=out, recipe=recipe, settings=settings, **arguments).model
    say(f"Wrote {out}, with {len(model.classes)} classes. {describe_inputs(model.preprocessing)}")
    if "check" not in arguments:
        say("If your model was trained on other inputs, import it again. --check finds out.")
