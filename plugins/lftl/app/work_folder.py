"""The folder of one sitting: its answers, its checkpoints and its results."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lftl.annotation.answers import Answer, read_answers
from lftl.annotation.identities import KnownImages
from lftl.annotation.questions import Ticket
from lftl.classes import change_classes
from lftl.data.names import unmistakable
from lftl.data.pool import Pool
from lftl.data.tables import write_table
from lftl.errors import LftlError
from lftl.store.atomic import atomic_path
from lftl.store.checkpoint import Checkpoint, label_name
from lftl.store.checkpoint_file import load_checkpoint


class WorkFolder:
    """`start` is the checkpoint that the sitting began with."""

    def __init__(self, path: Path, start: Checkpoint) -> None:
        self.path, self._start = path, start
        self._answers, self._record = path / "answers.csv", path / "sitting.json"
        self._origin = [start.model.id, start.round]
        self.added_classes: list[str] = []

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Makes the folder or resumes in it, and keeps other processes out."""
        if not self._record.exists() and (self.path.is_file() or any(self.path.glob("[!.]*"))):
            raise LftlError(f"{self.path} holds other files. Give a new folder as --out.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise LftlError(f"Another lftl label is using {self.path}. Open its address.") from None
        with held:
            if self._record.exists():
                self._resume()
            self.record_classes(self.added_classes)
            yield

    def checkpoint_path(self, round: int) -> Path:
        return self.path / f"ckpt_r{round}"

    def latest(self) -> Checkpoint:
        """The last round's checkpoint, with any classes that were added since."""
        names = (re.fullmatch(r"ckpt_r(\d+)", file.name) for file in self.path.iterdir())
        last = max((int(match[1]) for match in names if match), default=None)
        checkpoint = self._start if last is None else load_checkpoint(self.checkpoint_path(last))
        missing = [name for name in self.added_classes if name not in checkpoint.model.classes]
        return change_classes(checkpoint, add=missing) if missing else checkpoint

    def record_classes(self, added: Sequence[str]) -> None:
        with atomic_path(self._record, overwrite=True) as partial:
            partial.write_text(json.dumps({"start": self._origin, "added_classes": added}))
        self.added_classes = list(added)

    def read_answers(self, checkpoint: Checkpoint, pool: Pool) -> list[Answer]:
        files = [self._answers] if self._answers.exists() else []
        images, classes = KnownImages.of(checkpoint, pool), checkpoint.model.classes
        return read_answers(files, images, classes, checkpoint.aliases).given

    def write_answers(self, answers: Sequence[Answer], classes: Sequence[str]) -> None:
        """An ordinary answer file, which is whole and on disk when this returns."""
        if not answers:
            self._answers.unlink(missing_ok=True)
            return
        names = unmistakable(classes)
        rows = (
            (a.image, label_name(a.label, names), str(Ticket(a.digest, a.audit))) for a in answers
        )
        with (
            atomic_path(self._answers, overwrite=True) as partial,
            partial.open("w", encoding="utf-8-sig", errors="replace") as file,
        ):
            write_table(file, ("image", "label", "ticket"), rows)

    def _resume(self) -> None:
        try:
            record = json.loads(self._record.read_text())
            origin, self.added_classes = record["start"], list(record["added_classes"])
        except (ValueError, LookupError, TypeError):
            raise LftlError(f"{self._record} is damaged. Give answers.csv to lftl adapt.") from None
        if origin != self._origin:
            raise LftlError(
                f"{self.path} was started from another checkpoint. Give the same --cur to go on, "
                "or a new folder as --out."
            )
