"""What other packages register with lftl."""

from collections.abc import Iterable

from lftl.errors import LftlError, suggestion


def registered(kind: str, name: str, group: str, built_in: Iterable[str]) -> str:
    """The `module:attribute` that `name` stands for in an entry point `group`.

    `kind` and the `built_in` choices are for the message about an unknown name.
    """
    from importlib.metadata import entry_points  # slow, and built-in names do without it

    targets = {entry.name: entry.value for entry in entry_points(group=group)}
    if name not in targets:
        known = [*built_in, *targets]
        raise LftlError(
            f"There is no {kind} {name!r}{suggestion(name, known)}. "
            f"Give one of: {', '.join(known)}."
        )
    return targets[name]
