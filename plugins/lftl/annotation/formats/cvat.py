"""A CVAT task, and its "CVAT for images" and "ImageNet" exports."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from xml.parsers import expat

from lftl.annotation.formats.folders import write_copies
from lftl.annotation.questions import Question, Reply, Ticket
from lftl.store.checkpoint import OTHER, SKIP
from lftl.utils.limits import MAX_NAME_LETTERS, MAX_ROWS, check_limit
from lftl.utils.text import lines_of


def write(folder: Path, questions: Sequence[Question], classes: Sequence[str]) -> None:
    write_copies(folder / "images", questions)
    labels = [{"name": name, "type": "tag", "attributes": []} for name in (*classes, OTHER, SKIP)]
    (folder / "labels.json").write_text(json.dumps(labels, indent=2))


def read_xml(text: str) -> Iterator[Reply]:
    """No tree is built, and without a DOCTYPE no entity can expand or name another file."""
    check_limit("The XML file", text.count("<") + text.count("="), MAX_ROWS, "values")
    if "<!DOCTYPE" in text:
        raise ValueError("it has a DOCTYPE, which CVAT never writes")
    images: list[tuple[str, list[str]]] = []
    open_elements: list[str] = []

    def start(element: str, attributes: dict[str, str]) -> None:
        if not open_elements and element != "annotations":
            raise ValueError("it is not CVAT's annotations.xml")
        if element == "image":
            images.append((attributes["name"], []))
        elif element == "tag" and open_elements[-1] == "image":
            images[-1][1].append(attributes["label"])
        open_elements.append(element)

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = start, lambda _: open_elements.pop()
    parser.Parse(text, True)
    return (reply for name, labels in images for reply in _replies(name, labels))


def read_synsets(synsets: str, listings: Iterable[str]) -> Iterator[Reply]:
    """Class names a line each, and lines of `name index ...`."""
    classes = synsets.split("\n")
    for line in filter(str.strip, chain.from_iterable(map(lines_of, listings))):
        check_limit("A line of CVAT's list", len(line), MAX_NAME_LETTERS, "characters")
        words, labels = line.split(), []
        while len(words) > 1 and words[-1].isdecimal():
            labels.append(classes[int(words.pop())])
        yield from _replies(" ".join(words).strip('"'), labels)


def _replies(name: str, labels: Sequence[str]) -> Iterator[Reply]:
    ticket = Ticket.within(name)
    return (Reply(name, name, label, ticket) for label in labels or [""])
