"""A batch as copies to drag into class folders."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from lftl.data.listing import is_image_name
from lftl.data.tools.forms import SKIP, Question, Reply, Ticket, jpeg

_NOT_IN_FOLDER_NAMES = re.compile(r'[<>:"/\\|?*%\x00-\x1f]|^\.|[. ]$')
_UNANSWERED = "no_label"  # CVAT's name


def write(folder: Path, questions: Sequence[Question], classes: Sequence[str]) -> None:
    write_copies(folder, questions)
    for name in (*classes, SKIP):
        safe = _NOT_IN_FOLDER_NAMES.sub(lambda match: f"%{ord(match[0]):02X}", name)
        (folder / safe).mkdir(exist_ok=True)


def write_copies(folder: Path, questions: Sequence[Question]) -> None:
    folder.mkdir(parents=True)
    for number, question in enumerate(questions, 1):
        (folder / question.copy_name(number)).write_bytes(jpeg(question.file))


def read(names: Iterable[str]) -> list[Reply]:
    """The first folder on each file's path is its class. Loose files are unanswered."""
    replies = []
    for name in sorted(filter(is_image_name, names)):
        label, _, image = name.partition("/") if "/" in name else ("", "", name)
        label = "" if label == _UNANSWERED else unquote(label)
        replies.append(Reply(name, image, label, Ticket.within(PurePosixPath(name).name)))
    return replies
