from pathlib import Path

import click

from lftl_cli import options
from lftl_cli.results import describe_inputs
from lftl_cli.terminal import say


@click.command("export")
@options.cur
@options.module
@click.option(
    "--format",
    "format_",
    default="state-dict",
    show_default=True,
    type=click.Choice(["state-dict", "safetensors", "hf", "pt2", "onnx", "shot", "labels"]),
)
@click.option("--out", required=True, type=options.PATH, help="A file; for hf and shot, a folder.")
@options.force
def command(cur: Path, format_: str, out: Path, force: bool) -> None:
    """Write the model in a form that loads without lftl, or the pool's labels."""
    from lftl.errors import some_of
    from lftl.loop.arguments import open_checkpoint
    from lftl.porting import export_model

    checkpoint = open_checkpoint(cur)
    export_model(checkpoint, format_, out, force=force)
    if format_ == "labels":
        say(f"Wrote {out}.")
        return
    model = checkpoint.model
    say(f"Wrote {out}: {model.architecture.library}'s {model.architecture.backbone}.")
    say(f"{describe_inputs(model.preprocessing)} Outputs: {some_of(model.classes, 10)}.")
    if checkpoint.reject_below is not None:
        say(f"No class fits where the largest probability is under {checkpoint.reject_below:.3g}.")
