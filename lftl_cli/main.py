"""The command group, and how failures reach the user."""

import atexit
import errno
import gc
from typing import Any

import click

from lftl import ranks
from lftl.errors import LftlError
from lftl_cli.commands import (
    adapt,
    cache,
    classes,
    demo,
    evaluate,
    export,
    import_,
    init,
    label,
    predict,
    recipe,
    report,
    run,
    score,
    status,
    train_source,
)
from lftl_cli.terminal import reporting


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return ranks.lead(lambda: self._invoke_aloud(ctx))
        except LftlError as error:
            raise click.ClickException(str(error)) from None
        except MemoryError:
            raise click.ClickException(
                "Memory ran out. Free some, or give a smaller input."
            ) from None
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise  # click ends quietly when a pipe closes
            raise click.ClickException(f"{error}. Mend that, then repeat the command.") from None

    def _invoke_aloud(self, ctx: click.Context) -> Any:
        with reporting():
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lftl")
def main() -> None:
    """Pick the images worth labelling, and adapt a classifier to them round by round."""
    atexit.register(gc.freeze)  # or Python spends a second on torch's objects as it exits


for module in (
    demo,
    train_source,
    import_,
    init,
    label,
    score,
    adapt,
    classes,
    status,
    evaluate,
    report,
    predict,
    export,
    run,
    recipe,
    cache,
):
    main.add_command(module.command)
