from collections.abc import Sequence
from pathlib import Path

import click

from lftl.errors import some_of
from lftl_cli import options
from lftl_cli.terminal import say


def _pairs(
    _context: click.Context, option: click.Parameter, values: Sequence[str]
) -> list[tuple[str, str]]:
    pairs = [(old, new) for old, _, new in (value.rpartition("=") for value in values)]
    if not all(old.strip() and new.strip() for old, new in pairs):
        raise click.BadParameter(f"Write it as {option.metavar}.")
    return pairs


@click.command("classes")
@options.cur
@click.option("--add", multiple=True, metavar="NAME", help="A new class. May be repeated.")
@click.option("--keep", multiple=True, metavar="A,B", help="Drop all other classes.")
@click.option("--rename", multiple=True, callback=_pairs, metavar="OLD=NEW")
@click.option("--merge", multiple=True, callback=_pairs, metavar="A,B=NEW")
@click.option("--out", type=options.PATH, help="The checkpoint to write.")
@options.force
def command(
    cur: Path,
    add: tuple[str, ...],
    keep: tuple[str, ...],
    rename: list[tuple[str, str]],
    merge: list[tuple[str, str]],
    out: Path | None,
    force: bool,
) -> None:
    """Add, keep, rename or merge classes. Without any of these, list them."""
    from lftl.classes import change_classes
    from lftl.loop.arguments import open_checkpoint

    if any((add, keep, rename, merge)) != bool(out):
        raise click.UsageError("--out goes with --add, --keep, --rename or --merge.")
    if not out:
        click.echo("\n".join(open_checkpoint(cur).model.classes))
        return
    if len(dict(rename)) < len(rename):
        raise click.UsageError("A class is renamed twice. Give it one new name.")
    merged = {name: [old for old, new in merge if new == name] for _, name in merge}
    changed = change_classes(
        cur, out, add=add, keep=keep or None, rename=dict(rename), merge=merged, force=force
    )
    names = changed.model.classes
    say(f"Wrote {out}, with {len(names)} classes: {some_of(names, 10)}.")
    if add or merge:
        say("Run a round before you use the model, so that it learns the new classes.")
