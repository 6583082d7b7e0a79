from pathlib import Path

import click

from lftl_cli import options
from lftl_cli.terminal import say


@click.command("report")
@options.cur
@click.option("--out", required=True, type=options.PATH, help="The HTML file to write.")
@click.option("--data", type=options.PATH, help="Class folders or a list that label the pool.")
@options.force
def command(cur: Path, out: Path, data: Path | None, force: bool) -> None:
    """Write the learning curve, errors, a map and the answers as one HTML file."""
    from lftl.report import write_report

    write_report(cur, out, data, force=force)
    say(f"Wrote {out}.")
