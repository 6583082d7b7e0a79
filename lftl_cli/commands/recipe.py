from pathlib import Path
from typing import Any

import click

from lftl_cli import options
from lftl_cli.terminal import print_json


@click.command("recipe")
@click.argument("name", required=False, metavar="[NAME|FILE]")
@click.option("--cur", type=options.PATH, help="Start from this checkpoint's settings.")
@options.with_settings(strategy=options.strategy, guide=options.guide, seed=options.seed)
@options.as_json
def command(name: str | None, cur: Path | None, settings: dict[str, Any], as_json: bool) -> None:
    """Print every setting in force, as a recipe file."""
    from lftl.config.recipe_files import as_yaml
    from lftl.rounds import recipe_in_force

    recipe = recipe_in_force(cur, recipe=name, **settings)
    if as_json:
        print_json(vars(recipe))
    else:
        click.echo(as_yaml(recipe))
