import sys
from pathlib import Path
from typing import Any

import click

from lftl_cli import options


@click.command("predict")
@options.cur
@options.module
@click.option("--data", type=options.PATH, help="A folder, list or image. Default: the pool.")
@click.option("--top", default=1, metavar="K", help="Also give the runners-up, K classes in all.")
@options.with_settings()
@options.device
def command(cur: Path, data: Path | None, top: int, settings: dict[str, Any], device: str) -> None:
    """Print each image's class and confidence, as CSV.

    A model that has learnt (other) also says which images it rejects as of no class.
    """
    from lftl import rounds
    from lftl.data.tables import write_table
    from lftl.loop.arguments import open_checkpoint

    checkpoint, header = open_checkpoint(cur), ["image", "predicted", "confidence"]
    rows = rounds.predict(checkpoint, data, top=top, device=device, **settings)
    header += [f"{name}_{rank}" for rank in range(2, top + 1) for name in header[1:]]
    if (threshold := checkpoint.reject_below) is not None:
        header.insert(3, "rejected")
        rows = [(*row[:3], "true" if row[2] < threshold else "false", *row[3:]) for row in rows]
    write_table(sys.stdout, header, rows)
