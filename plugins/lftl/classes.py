"""Adding, keeping, renaming and merging a checkpoint's classes."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lftl.data.class_lists import check_classes
from lftl.data.names import Names
from lftl.errors import LftlError
from lftl.loop.arguments import CheckpointSource, check_output, open_checkpoint
from lftl.loop.regrouping import regrouped
from lftl.store.checkpoint import OTHER, SKIP, Checkpoint
from lftl.store.checkpoint_file import save_checkpoint

ClassList = str | Iterable[str]  # names, or one text with commas between them
Groups = dict[str, list[int]]  # each new class, with the old ones that it holds


def change_classes(
    cur: CheckpointSource,
    out: str | Path | None = None,
    *,
    add: ClassList = (),
    keep: ClassList | None = None,
    rename: Mapping[str, str] | None = None,
    merge: Mapping[str, ClassList] | None = None,
    force: bool = False,
) -> Checkpoint:
    """The checkpoint with other classes. Its labels, anchors and history come along.

    Args:
        rename: {old name: new name}. This comes first, and the others follow in their order here.
        merge: {new name: the classes that become one}. It takes the place of the first of them.
        keep: the classes that stay, in their new order. Labels of the others become `(other)`.
        add: new classes, which come last. The model predicts them once a round has taught it to.
    """
    checkpoint = open_checkpoint(cur)
    check_output(out, force, checkpoint)
    groups = {name: [index] for index, name in enumerate(checkpoint.model.classes)}
    groups = _renamed(groups, rename or {})
    for name, members in (merge or {}).items():
        groups = _merged(groups, name, _found(groups, members))
    if keep is not None:
        groups = {name: groups[name] for name in _found(groups, keep)}
    for name in [add] if isinstance(add, str) else add:
        groups[_new_name(name, groups)] = []
    if len(groups) < 2:
        raise LftlError("A model needs at least 2 classes. Keep or add another.")
    if not any(groups.values()):
        raise LftlError("None of the model's classes would stay. lftl init starts from new ones.")
    check_classes("The model", list(groups))
    changed = regrouped(checkpoint, groups)
    if out is not None:
        save_checkpoint(changed, out, overwrite=force)
    return changed


def _renamed(groups: Groups, rename: Mapping[str, str]) -> Groups:
    """All at once, so that two classes can swap their names."""
    wanted = dict(zip(_found(groups, list(rename)), rename.values(), strict=False))
    if len(wanted) < len(rename):
        raise LftlError("A class is renamed twice. Give it one new name.")
    taken = [name for name in groups if name not in wanted]
    for old, new in wanted.items():
        wanted[old] = _new_name(new, taken)
        taken.append(wanted[old])
    return {wanted.get(name, name): members for name, members in groups.items()}


def _merged(groups: Groups, name: str, members: Sequence[str]) -> Groups:
    """A class that already has the `name` is a member too."""
    names = list(groups)
    if (index := Names("class", names).find(name)) is not None:
        name, members = names[index], [*dict.fromkeys([*members, names[index]])]
    if len(members) < 2:
        raise LftlError(f"Merging into {name!r} takes at least 2 classes, as in A,B={name}.")
    name = _new_name(name, [other for other in names if other not in members])
    merged: Groups = {}
    for old, held in groups.items():
        merged.setdefault(name if old in members else old, []).extend(held)
    return merged


def _found(groups: Groups, typed: ClassList) -> list[str]:
    """The classes' own spellings. A name that holds commas needs no quotes if it stands alone."""
    classes, found = list(groups), []
    names = Names("class", classes)
    for text in [typed] if isinstance(typed, str) else typed:
        index = names.find(text)  # which also finds the class 2 for "2,0"
        whole = index is not None and ("," in classes[index] or "," not in text)
        for part in [text] if whole else filter(None, _cells(text)):
            if (index := names.find(part)) is None:
                raise LftlError(f"There is an {names.complaint(part)}. lftl classes lists them.")
            found.append(classes[index])
    return list(dict.fromkeys(found))


def _cells(text: str) -> list[str]:
    return [
        cell.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for cell in row
    ]


def _new_name(typed: str, taken: Iterable[str]) -> str:
    if (name := typed.strip()).casefold() in (OTHER, SKIP):
        raise LftlError(f"{name} is an answer, and cannot be a class. Choose another name.")
    if Names("class", taken).find(name) is not None:
        raise LftlError(f"There is a class {name!r} already. --merge makes one of two classes.")
    return name
