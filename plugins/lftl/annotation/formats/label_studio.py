"""Label Studio tasks, and its JSON and JSON-MIN exports. Its CSV export reads as any CSV."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from lftl.annotation.questions import Question, Reply, Ticket
from lftl.data.thumbnails import data_address, jpeg
from lftl.errors import LftlError
from lftl.store.checkpoint import OTHER, SKIP
from lftl.utils.text import parse_json

_SHORT_LIST = 20
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write(folder: Path, questions: Sequence[Question], classes: Sequence[str]) -> None:
    """The pictures are inside the tasks, so Label Studio needs no storage to be set up."""
    if name := next(filter(_NOT_IN_XML.search, classes), None):
        raise LftlError(f"XML cannot hold the class name {name!r}. Use --format csv or folder.")
    tasks = [
        {
            "data": {
                "image": data_address(jpeg(q.file, q.white)),
                "file": q.image,
                "ticket": str(q.ticket),
            }
        }
        for q in questions
    ]
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image", maxWidth="640px")
    layout = "vertical" if len(classes) <= _SHORT_LIST else "select"
    choices = ElementTree.SubElement(view, "Choices", name="label", toName="image", layout=layout)
    for name in (*classes, OTHER, SKIP):  # the Skip button is lost in JSON-MIN and CSV exports
        ElementTree.SubElement(choices, "Choice", value=name)
    ElementTree.indent(view)
    folder.mkdir()
    (folder / "tasks.json").write_text(json.dumps(tasks))
    ElementTree.ElementTree(view).write(folder / "config.xml", encoding="utf-8")


def read(text: str) -> Iterator[Reply]:
    tasks = parse_json(text)
    if not isinstance(tasks, list):
        raise ValueError("a Label Studio export is a list of tasks")
    return (reply for number, task in enumerate(tasks, 1) for reply in _replies(number, task))


def _replies(number: int, task: dict[str, Any]) -> Iterator[Reply]:
    data = task.get("data", task)
    if "annotations" in task:
        kept = [entry for entry in task["annotations"] if not entry.get("was_cancelled")]
        labels = [c for a in kept for r in a["result"] for c in r["value"].get("choices", [])]
        labels = labels or [SKIP if len(kept) < len(task["annotations"]) else ""]
    else:
        label = task.get("label") or ""
        labels = label["choices"] if isinstance(label, dict) else [label]
    image, ticket = str(data.get("file", data["image"])), Ticket.within(data.get("ticket", ""))
    place = f"task {task.get('id', number)}"
    return (Reply(place, image, str(label), ticket) for label in labels)
