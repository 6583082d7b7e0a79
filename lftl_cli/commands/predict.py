import sys
from pathlib import Path

import click

from lftl_cli import options


@click.command("predict")
@options.cur
@click.option("--data", type=options.PATH, help="A folder, list or image. Default: the pool.")
@options.device
def command(cur: Path, data: Path | None, device: str) -> None:
    """Print each image's class and confidence, as CSV."""
    from lftl import rounds
    from lftl.data.tables import write_table

    rows = rounds.predict(cur, data, device=device)
    write_table(sys.stdout, ("image", "predicted", "confidence"), rows)
