"""A CVAT task, and its "CVAT for images" and "ImageNet" exports."""

import json
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from lftl.data.tools.folders import write_copies
from lftl.data.tools.forms import SKIP, Question, Reply, Ticket


def write(folder: Path, questions: Sequence[Question], classes: Sequence[str]) -> None:
    write_copies(folder / "images", questions)
    labels = [{"name": name, "type": "tag", "attributes": []} for name in (*classes, SKIP)]
    (folder / "labels.json").write_text(json.dumps(labels, indent=2))


def read_xml(text: str) -> list[Reply]:
    root = ElementTree.fromstring(text)
    if root.tag != "annotations":
        raise ValueError("it is not CVAT's annotations.xml")
    return [
        _reply(image.attrib["name"], label)
        for image in root.iter("image")
        for label in [tag.attrib["label"] for tag in image.findall("tag")] or [""]
    ]


def read_synsets(synsets: str, listing: str) -> list[Reply]:
    """Class names a line each, and lines of `name index ...`."""
    classes, replies = synsets.splitlines(), []
    for line in filter(str.strip, listing.splitlines()):
        words, labels = line.split(), []
        while len(words) > 1 and words[-1].isdecimal():
            labels.append(classes[int(words.pop())])
        replies += [_reply(" ".join(words).strip('"'), label) for label in labels or [""]]
    return replies


def _reply(name: str, label: str) -> Reply:
    return Reply(name, name, label, Ticket.within(name))
