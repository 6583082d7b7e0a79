"""A labeller's answers, checked against the known images and the model's classes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lftl.annotation.formats.registry import read_replies
from lftl.annotation.questions import SKIP, Reply, Ticket
from lftl.data.names import Names
from lftl.errors import LftlError, raise_first, some_of
from lftl.store.checkpoint import SKIPPED

LabelSource = str | Path | Mapping[str, str]
_LONGEST_KEPT_NAME = 255  # a checkpoint pads every name to the longest


class Answer(NamedTuple):
    image: str
    digest: int  # of the picture that was shown, which may no longer be the file's
    audit: bool
    label: int  # a class, or SKIPPED


@dataclass(frozen=True)
class Answers:
    given: list[Answer]  # the later of two answers for one image wins
    asked: set[tuple[str, Ticket]]  # answered or left blank


def read_answers(
    sources: Sequence[LabelSource], images: Mapping[str, Ticket], classes: Sequence[str]
) -> Answers:
    """Read files, folders, or mappings from image ID to class name.

    `images` says which picture each ID stands for, for replies that carry no ticket.
    """
    checker, answers = _Checker(images, classes), Answers([], set())
    for source in sources:
        title = "The labels" if isinstance(source, Mapping) else source
        problems = checker.add(_replies(source), answers)
        raise_first(f"{title} cannot be used, and nothing was trained", problems)
    if not answers.given and (files := [str(s) for s in sources if not isinstance(s, Mapping)]):
        raise LftlError(
            f"There is no answer in {some_of(files)}. Fill in the labels and save, "
            "or leave --labels out to adapt without new ones."
        )
    return answers


def _replies(source: LabelSource) -> Iterable[Reply]:
    if isinstance(source, Mapping):
        return (Reply(repr(image), image, str(label)) for image, label in source.items())
    return read_replies(Path(source))


class _Checker:
    def __init__(self, images: Mapping[str, Ticket], classes: Sequence[str]) -> None:
        self._images, self._ids = images, list(images)
        self._by_content = {ticket.digest: name for name, ticket in images.items()}
        self._image_names, self._classes = Names("image", images), Names("class", classes)

    def add(self, replies: Iterable[Reply], answers: Answers) -> Iterator[str]:
        """Add one source's replies to `answers`, yielding each problem as it is met."""
        first: dict[tuple[str, int], tuple[int, Reply]] = {}
        for reply in replies:
            if asked := self._identify(reply):
                answers.asked.add(asked)
            if not reply.label:
                continue
            label = self._label(reply.label)
            if not asked:
                yield f"{reply.place}: {self._image_names.complaint(reply.image)}"
            if label is None:
                yield f"{reply.place}: {self._classes.complaint(reply.label)}"
            elif asked:
                image, ticket = asked
                earlier, other = first.setdefault((image, ticket.digest), (label, reply))
                if earlier != label:
                    yield (
                        f"{reply.place}: {image!r} is {reply.label!r} here, "
                        f"but {other.label!r} at {other.place}"
                    )
                answers.given.append(Answer(image, *ticket, label))

    def _identify(self, reply: Reply) -> tuple[str, Ticket] | None:
        if reply.ticket is None:
            index = self._image_names.find(reply.image)
            return None if index is None else (self._ids[index], self._images[self._ids[index]])
        if reply.image in self._images:
            return reply.image, reply.ticket
        # A picture that has left the pool since still had its answer, which is kept.
        storable = len(reply.image) <= _LONGEST_KEPT_NAME and reply.image.isprintable()
        name = reply.image if storable else str(reply.ticket)
        return self._by_content.get(reply.ticket.digest, name), reply.ticket

    def _label(self, typed: str) -> int | None:
        index = self._classes.find(typed)
        return SKIPPED if index is None and typed.casefold() in (SKIP, "skip") else index
