"""A batch as copies to drag into class folders."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from lftl.annotation.questions import Question, Reply, Ticket
from lftl.data.listing import is_image_name, is_litter
from lftl.data.thumbnails import jpeg
from lftl.store.checkpoint import OTHER, SKIP
from lftl.utils.text import as_file_name

_NOT_IN_FOLDER_NAMES = re.compile(r'[<>:"/\\|?*%\x00-\x1f]|[. ]$')
_UNANSWERED = "no_label"  # CVAT's name


def write(folder: Path, questions: Sequence[Question], classes: Sequence[str]) -> None:
    write_copies(folder, questions)
    for name in (*classes, OTHER, SKIP):
        (folder / as_file_name(_folder_name(name))).mkdir(exist_ok=True)


def _folder_name(label: str) -> str:
    """Percent-encoded where it would be a path, or a folder that is not read as a class."""
    name = _NOT_IN_FOLDER_NAMES.sub(lambda match: _encoded(match[0]), label)
    return _encoded(name[0]) + name[1:] if is_litter(name) or name == _UNANSWERED else name


def _encoded(letter: str) -> str:
    return f"%{ord(letter):02X}"


def write_copies(folder: Path, questions: Sequence[Question]) -> None:
    folder.mkdir(parents=True)
    for number, question in enumerate(questions, 1):
        (folder / question.copy_name(number)).write_bytes(jpeg(question.file, question.white))


def read(names: Iterable[str]) -> Iterator[Reply]:
    """The first folder on each file's path is its class. Loose files are unanswered."""
    for name in sorted(filter(is_image_name, names)):
        label, _, image = name.partition("/") if "/" in name else ("", "", name)
        label = "" if label == _UNANSWERED else unquote(label)
        yield Reply(name, image, label, Ticket.within(name.rpartition("/")[2]))
