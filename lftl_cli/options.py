"""Options that several commands share."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import reduce, wraps
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Any]
PATH = click.Path(path_type=Path)


class Command(click.Command):
    """An option that may be repeated with paths or numbers may also be followed by several."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [p for p in self.params if p.multiple and p.type in (PATH, click.FLOAT)]
        lists = {name for option in options for name in option.opts}
        spread, taking = list[str](), None
        for argument in args:
            if argument.startswith("-"):
                taking = name if (name := argument.partition("=")[0]) in lists else None
            elif taking and spread[-1] != taking:
                spread.append(taking)
            spread.append(argument)
        return super().parse_args(ctx, spread)


def _register(_context: click.Context, _option: click.Parameter, module: str | None) -> None:
    if module:
        from lftl import ranks
        from lftl.porting import register_module

        ranks.everywhere(register_module, module)


module = click.option(
    "--module",
    envvar="LFTL_MODULE",
    metavar="PACKAGE:BUILD",
    callback=_register,
    expose_value=False,
    help="For a model that was imported with --module: the same again.",
)
cur = click.option("--cur", required=True, type=PATH, help="The current checkpoint.")
pool = click.option(
    "--pool",
    multiple=True,
    type=PATH,
    callback=lambda _context, _option, places: places or None,
    help="The new images, as one or more folders or lists. Default: the checkpoint's.",
)
keep = click.option(
    "--keep",
    multiple=True,
    type=PATH,
    help="Images of an old domain, labelled or not, on which the model must stay accurate.",
)
out = click.option("--out", required=True, type=PATH, help="The checkpoint to write.")
force = click.option("--force", is_flag=True, help="Replace the output if it exists.")
recipe = click.option("--recipe", metavar="NAME|FILE", help="Default: the checkpoint's.")
_set = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a recipe setting."
)
seed = click.option("--seed", type=int, help="Default: the recipe's.")
strategy = click.option(
    "--strategy", metavar="NAME", help="How to pick: a name or package.module:function."
)
guide = click.option(
    "--guide", metavar="NAME|FOLDER|none", help="A frozen model that informs picking and training."
)
describe = click.option(
    "--describe", type=PATH, help="A CSV of class and description: phrases for the guide."
)
backbone = click.option(
    "--backbone", metavar="NAME|FILE", help="A timm name, such as resnet18.tv_in1k."
)
backbone_weights = click.option(
    "--weights",
    "backbone_weights",
    metavar="FILE|none",
    help="Local weights for the backbone, or none.",
)
device = click.option("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps.")
target = click.option(
    "--target", metavar="SHARE", help="An accuracy that is enough to stop at, such as 90%."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")


def with_settings(**flags: Decorator) -> Decorator:
    """Adds `--set`, and a flag for each of these settings. The command gets all as `settings`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def gathering(assignments: Sequence[str], **given: Any) -> None:
            flagged = {key: value for key in flags if (value := given.pop(key)) is not None}
            command(settings=_assigned(assignments) | flagged, **given)

        return reduce(
            lambda wrapped, option: option(wrapped), [_set, *reversed(flags.values())], gathering
        )

    return decorate


def _assigned(assignments: Sequence[str]) -> dict[str, Any]:
    from lftl.config.settings import Recipe

    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise click.BadParameter(f"{assignment!r} is not KEY=VALUE.", param_hint="--set")
        values[Recipe.key(key)] = value
    if not values.keys() <= {setting.name for setting in fields(Recipe)}:
        Recipe().updated(values)  # says so now, before a key such as `pool` passes for an argument
    return values
