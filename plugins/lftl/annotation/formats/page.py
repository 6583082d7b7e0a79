"""A batch as one HTML file, which saves its answers as CSV."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from lftl.annotation.questions import Question
from lftl.data.names import unmistakable
from lftl.data.thumbnails import data_address, jpeg
from lftl.store.checkpoint import OTHER, SKIP
from lftl.utils.arrays import digest
from lftl.utils.pages import write_page


def write(
    path: Path, questions: Sequence[Question], classes: Sequence[str], examples: Mapping[int, str]
) -> None:
    name = f"{digest(ascii([[q.ticket for q in questions], classes]).encode()):016x}"
    batch = {
        "key": f"lftl-{name}",  # all local files may share one storage
        "download": f"answers-{name[:6]}.csv",
        "skip": SKIP,
        "other": OTHER,
        "classes": list(classes),
        "written": unmistakable(classes),
        "examples": examples,
        "images": [
            {"id": q.image, "ticket": str(q.ticket), "picture": data_address(jpeg(q.file, q.white))}
            for q in questions
        ],
    }
    write_page("label.html", path, batch=batch, is_app=False)
