from pathlib import Path

import click

from lftl_cli import options
from lftl_cli.terminal import say


@click.command("report")
@options.cur
@options.module
@click.option("--out", required=True, type=options.PATH, help="The HTML file to write.")
@click.option("--data", type=options.PATH, help="Class folders or a list. Default: the audit.")
@click.option("--pool", type=options.PATH, help="Where the pool is, if it has moved.")
@options.device
@options.force
def command(
    cur: Path, out: Path, data: Path | None, pool: Path | None, device: str, force: bool
) -> None:
    """Write the verdict, the errors and the answers as one HTML file."""
    from lftl.report import write_report

    write_report(cur, out, data, pool=pool, device=device, force=force)
    say(f"Wrote {out}.")
