import os
import time
import webbrowser
from contextlib import suppress
from typing import Any

import click

from lftl_cli import options
from lftl_cli.terminal import say


@click.command("label", cls=options.Command)
@options.cur
@options.module
@options.pool
@options.keep
@click.option(
    "--out", required=True, type=options.PATH, help="A folder for the work, or to resume."
)
@click.option(
    "--audit",
    default=30,
    show_default=True,
    type=click.IntRange(0),
    help="Random images to ask first, which measure accuracy.",
)
@options.target
@click.option("--port", default=0, type=click.IntRange(0, 65535), help="Default: any free one.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@options.recipe
@options.with_settings(strategy=options.strategy, guide=options.guide, seed=options.seed)
@options.describe
@options.device
def command(no_browser: bool, settings: dict[str, Any], **arguments: Any) -> None:
    """Label in a browser, while the model adapts behind it."""
    from lftl.app.server import labelling_app

    with labelling_app(**arguments, **settings) as address:
        with suppress(KeyboardInterrupt):
            click.echo(address)
            say("Each answer is saved at once. Ctrl-C stops, and the same command resumes.")
            if not no_browser:
                webbrowser.open(address)
            while True:
                time.sleep(3600)
        os._exit(0)  # without waiting for a round, which goes on from its savepoint next time
