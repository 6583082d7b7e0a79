"""Labels that come with a data set, in folder names or a list.

Only source training, evaluation and the simulated labeller may import this.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from lftl.data.class_lists import check_classes
from lftl.data.listing import Listing, Places, is_folder, joined, list_images, resolved
from lftl.data.names import ClassNames, rounding_doubts
from lftl.data.tables import IMAGES_AND_LABELS, Headings
from lftl.errors import LftlError, raise_first, some_of
from lftl.utils.arrays import Rows

_SEVERAL_CELLS = re.compile(r"\t|[,;|]\S|^\d+[,;| ]+[\d.]+\b")
_SPLIT = re.compile(
    r"(train|training|val|valid|validation|dev|eval|test|testing)[ _-]?(set|data|images|\d*)", re.I
)


class Truth:
    """The class of every image in some folders or lists."""

    def __init__(self, places: Places, headings: Headings = IMAGES_AND_LABELS) -> None:
        paths = resolved(places)
        self._location = location = some_of([str(path) for path in paths])
        entries = joined([_labelled(path, headings) for path in paths]).entries
        is_list = not all(map(is_folder, paths))
        if unlabelled := sorted(name for name, label in entries.items() if label is None):
            raise LftlError(
                f"{len(unlabelled)} images in {location} have no label ({some_of(unlabelled, 3)}). "
                "This command needs a folder for each class, or a list of 'path label' lines."
            )
        self._labels = {name: label for name, label in entries.items() if label is not None}
        self._distinct = sorted(set(self._labels.values()))
        if not is_list and all(map(_SPLIT.fullmatch, self._distinct)):
            raise LftlError(
                f"The folders in {location} ({some_of(self._distinct)}) are parts of a data set, "
                f"not classes. Give one of them, such as {paths[0] / self._distinct[0]}."
            )
        check_classes(location, self._distinct)
        self._is_list = is_list
        self._several_cells = is_list and all(map(_SEVERAL_CELLS.search, self._distinct))
        self._numbered = is_list and all(label.isdecimal() for label in self._distinct)

    def class_names(self) -> list[str]:
        """The classes for a new model. A list's numbers give the order, its folders the names."""
        if self._several_cells:
            raise LftlError(
                f"{self._location} seems to have further columns, as in {self._distinct[0]!r}. "
                "Remove them, or add a header that names the columns `path` and `label`."
            )
        if not self._numbered:
            return self._distinct
        folders = self._folder_names()
        return [folders.get(label, label) for label in sorted(self._distinct, key=int)]

    def of(
        self, ids: Sequence[str], classes: Sequence[str], aliases: Mapping[str, int] | None = None
    ) -> Rows:
        """Each image's index in `classes`, or the label that `aliases` gives for another name."""
        if gone := [name for name in ids if name not in self._labels]:
            raise LftlError(f"{self._location} no longer holds {some_of(gone, 3)}.")
        index = self._match(classes, ClassNames(classes, aliases))
        return np.array([index[self._labels[name]] for name in ids], np.intp)

    def _match(self, classes: Sequence[str], names: ClassNames) -> Mapping[str, int]:
        """By name where names are known; a list's bare numbers are positions in `classes`."""
        as_written = {label: label for label in self._distinct}
        if self._is_list:
            raise_first(f"{self._location} is unclear", rounding_doubts(names, self._distinct))
        folders = self._folder_names() if self._numbered else {}
        # Folders only name the classes if no number does, or if each number is its folder's place.
        agree = all(names.find(name) == int(label) for label, name in folders.items())
        for spelling in (folders, as_written) if agree else (as_written, folders):
            found = {label: names.find(name) for label, name in spelling.items()}
            if found and None not in found.values():
                return {label: index for label, index in found.items() if index is not None}
        if self._numbered and max(map(int, self._distinct)) < len(classes):
            return {label: int(label) for label in self._distinct}
        raise_first(
            f"{self._location} has classes that the model lacks (it knows {some_of(classes)})",
            (names.complaint(name) for name in self._distinct if names.find(name) is None),
        )
        return {}

    def _folder_names(self) -> dict[str, str]:
        """The folder of each label, if folders and labels pair off exactly."""
        pairs = {(label, _parent(name)) for name, label in self._labels.items()}
        folders = {folder for _, folder in pairs if folder}
        return dict(pairs) if len(pairs) == len(folders) == len(self._distinct) else {}


def _labelled(place: Path, headings: Headings) -> Listing:
    listing = list_images(place, headings)
    return Listing(listing.root, _class_folders(listing.entries)) if is_folder(place) else listing


def _parent(name: str) -> str:
    return name.rpartition("/")[0].rpartition("/")[2]


def _class_folders(ids: Collection[str]) -> dict[str, str | None]:
    """The first level whose folders differ, so that a lone `images/` above them is no class."""
    folders = {folder: folder.split("/") for folder in {name.rpartition("/")[0] for name in ids}}
    levels = range(min(map(len, folders.values())))
    level = next((at for at in levels if len({f[at] for f in folders.values()}) > 1), 0)
    return {name: folders[name.rpartition("/")[0]][level] or None for name in ids}
