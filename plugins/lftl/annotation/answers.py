"""A labeller's answers, checked against the known images and the model's classes."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lftl.annotation.formats.registry import is_table, read_replies
from lftl.annotation.identities import KnownImages, UnclearImage
from lftl.annotation.questions import Reply, Ticket
from lftl.data.names import ClassNames, rounding_doubts
from lftl.errors import LftlError, raise_first, some_of
from lftl.store.checkpoint import OTHER, SKIP, SKIPPED

LabelSource = str | Path | Mapping[str, str]
SKIPS = dict.fromkeys((SKIP, SKIP.strip("()")), SKIPPED)
NEW_CLASS_HINT = (
    f"\nTo add a class, run lftl classes --add NAME. If no class fits, the answer is {OTHER}."
)
log = logging.getLogger(__name__)


class Answer(NamedTuple):
    image: str
    digest: int  # of the picture that was shown, which may no longer be the file's
    audit: bool
    label: int  # a class, SKIPPED or NO_CLASS


@dataclass(frozen=True)
class Answers:
    given: list[Answer]  # in the order of their sources
    asked: set[Ticket]  # answered or left blank


def read_answers(
    sources: Sequence[LabelSource],
    images: KnownImages,
    classes: Sequence[str],
    aliases: Mapping[str, int] | None = None,
) -> Answers:
    """Read files, folders, or mappings from image ID to a class's name or one of the `aliases`."""
    reader = _Reader(images, ClassNames(classes, SKIPS | dict(aliases or {})))
    for source in sources:
        heading = f"{_title(source)} cannot be used, and nothing was trained"
        try:
            raise_first(heading, reader.add(source))
        except LftlError as error:
            raise LftlError(f"{error}{NEW_CLASS_HINT * reader.met_unknown_class}") from None
    files = [str(source) for source in sources if not isinstance(source, Mapping)]
    if files and not reader.answers.given:
        raise LftlError(
            f"There is no answer in {some_of(files)}. Fill in the labels and save, "
            "or leave --labels out to adapt without new ones."
        )
    return reader.answers


def _title(source: LabelSource) -> str:
    return "The labels" if isinstance(source, Mapping) else str(source)


def _replies(source: LabelSource) -> Iterable[Reply]:
    if not isinstance(source, Mapping):
        return read_replies(Path(source))
    return (
        Reply(repr(image), str(image), str(label), getattr(image, "ticket", None))
        for image, label in source.items()
    )


class _Reader:
    def __init__(self, images: KnownImages, classes: ClassNames) -> None:
        self._images, self._classes = images, classes
        self._labelled: dict[int, tuple[int, Reply, LabelSource]] = {}  # the latest, by digest
        self.answers, self.met_unknown_class = Answers([], set()), False

    def add(self, source: LabelSource) -> Iterator[str]:
        """Add one source's replies to `answers`, yielding each problem as it is met."""
        spellings, by_name = set(), {}
        for reply in _replies(source):
            label = self._classes.find(reply.label) if reply.label else None
            try:
                image, ticket = self._images.identify(reply, label)
            except UnclearImage as error:
                if reply.label:
                    yield f"{reply.place}: {error}"
            else:
                self.answers.asked.add(ticket)
                if label is not None:
                    yield from self._conflicts(ticket.digest, label, reply, source)
                    self.answers.given.append(Answer(image, *ticket, label))
                    spellings.add(reply.label)
                    by_name.update({} if reply.ticket else {image: ticket.digest})
            if reply.label and label is None:
                self.met_unknown_class = True
                yield f"{reply.place}: {self._classes.complaint(reply.label)}"
        self._warn_of_other_pictures(by_name, source)
        if not isinstance(source, Mapping) and is_table(Path(source)):
            yield from rounding_doubts(self._classes, spellings)

    def _conflicts(
        self, digest: int, label: int, reply: Reply, source: LabelSource
    ) -> Iterator[str]:
        """Two classes for one picture are a mistake in one source, and a warning between two."""
        if label == SKIPPED:
            return
        earlier, other, its_source = self._labelled.get(digest, (label, reply, source))
        self._labelled[digest] = (label, reply, source)
        if earlier == label:
            return
        copy = "" if other.image == reply.image else f" for {other.image!r}, the same picture,"
        conflict = f"{reply.image!r} is {reply.label!r} here, but {other.label!r}{copy}"
        if its_source is source:
            yield f"{reply.place}: {conflict} at {other.place}"
        else:
            log.warning(
                "%s: %s in %s. The later counts.", _title(source), conflict, _title(its_source)
            )

    def _warn_of_other_pictures(self, by_name: Mapping[str, int], source: LabelSource) -> None:
        """For answers without a ticket, whose file may no longer hold what the labeller saw."""
        images = self._images
        if moved := [
            name for name, digest in by_name.items() if images.present.get(name, digest) != digest
        ]:
            log.warning(
                "%s repeats the answers for %s, which were other pictures then, so they stay with "
                "those. To label the new pictures, keep the ticket column of their batch.",
                _title(source),
                some_of(moved, 3),
            )
        if isinstance(source, Mapping):
            return
        saved = Path(source).stat().st_mtime_ns
        files = (images.root / name for name in by_name if name not in images.recorded)
        newer = [file.name for file in files if file.is_file() and file.stat().st_mtime_ns > saved]
        if 0 < len(newer) < len(by_name):  # if all are, the pool was copied
            log.warning(
                "%s changed after %s was saved, and the answers have no ticket. They count for the "
                "pictures as they are now.",
                some_of(newer, 3),
                source,
            )
