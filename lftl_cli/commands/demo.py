from pathlib import Path
from typing import Any

import click

from lftl_cli import options
from lftl_cli.results import follow, print_rounds


@click.command("demo")
@click.option("--out", type=options.PATH, help="A folder to keep the images and checkpoints in.")
@options.with_settings(seed=options.seed)
@options.device
def command(out: Path | None, settings: dict[str, Any], device: str) -> None:
    """Adapt a reader of printed digits to handwriting. Needs no data or download."""
    from lftl.simulation import demo

    print_rounds(follow(demo(out, device=device, **settings)))
