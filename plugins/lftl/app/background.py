"""What goes on while a person labels: one thread trains, and another renews the picks."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from threading import Thread
from typing import TYPE_CHECKING, Any

from lftl import rounds
from lftl.annotation.questions import AskedImage, Ticket
from lftl.app.desk import Desk
from lftl.app.work_folder import WorkFolder
from lftl.config.settings import Recipe
from lftl.errors import LftlError
from lftl.evaluation.advice import Advice, advise
from lftl.evaluation.audit import audit
from lftl.store.checkpoint import Checkpoint, label_name
from lftl.utils import progress

if TYPE_CHECKING:
    from lftl.loop.session import Session

ANSWERS_PER_ROUND, _PICKS = 10, 5
_OWN_FORMATS = {"onnx": ("onnx", ".onnx"), "transformers": ("hf", "")}
log = logging.getLogger(__name__)


class Background:
    """Only the training thread runs models, because torch's random state is the process's."""

    def __init__(
        self,
        folder: WorkFolder,
        desk: Desk,
        recipe: Recipe,
        options: Mapping[str, Any],
        target: float | None,
    ) -> None:
        """`options` are further arguments of `rounds.adapt`, with `device` among them."""
        self._folder, self._desk, self._recipe, self._options = folder, desk, recipe, options
        self._session: Session | None = None
        self._should_finish = self._is_over = False
        self.activity, self.problem, self.audit = "Starting.", "", ""
        self._target = target
        self.advice: Advice | None = None
        self.suspects: dict[int, int] = {}  # the class that the teacher prefers, by digest
        self.results: list[str] = []  # the names of the files that `finish` has written

    @contextmanager
    def running(self) -> Iterator[None]:
        """Leaving the block waits for a round that has begun."""
        threads = [Thread(target=work, daemon=True) for work in (self._train, self._renew_picks)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            with self._desk.changed:
                self._is_over = True
                self._desk.changed.notify_all()
            for thread in threads:
                thread.join()

    def finish(self) -> None:
        with self._desk.changed:
            self._should_finish, self.results = True, []
            self._desk.changed.notify_all()

    def _wait_for(self, condition: Callable[[], bool]) -> bool:
        """False once the app is over."""
        with self._desk.changed:
            self._desk.changed.wait_for(lambda: self._is_over or condition())
        return not self._is_over

    def _renew_picks(self) -> None:
        seen: object = None

        def is_due() -> bool:
            return seen != (self._session, self._desk.answers)

        while self._wait_for(is_due):
            seen = (session := self._session), (answers := self._desk.answers)
            if session:
                with self._reporting():
                    picks = session.picks([*answers.values(), *self._desk.on_show()], _PICKS)
                    self._desk.offer([question.ticket.digest for question in picks])

    def _train(self) -> None:
        failed = 0  # the answers that the last round failed on, so that it is not tried at once

        def is_due() -> bool:
            picked = sum(not answer.audit for answer in self._desk.news())
            return self._should_finish or picked >= failed + ANSWERS_PER_ROUND

        with progress.shown_by(self._showing):
            with self._reporting():
                self._adopt(self._folder.latest())
            self.activity = ""
            while self._wait_for(is_due):
                finishing, self._should_finish, self.problem = self._should_finish, False, ""
                with self._reporting():
                    checkpoint = self._next_checkpoint()
                    if finishing:
                        self._write_results(checkpoint)
                failed, self.activity = len(self._desk.news()) * bool(self.problem), ""

    def _next_checkpoint(self) -> Checkpoint:
        # In this order, the parent has the classes of the news.
        news, parent = self._desk.news(), self._folder.latest()
        if parent.pool and not news:
            return parent
        self.activity, classes = f"Training round {parent.round + 1}.", parent.model.classes
        labels: dict[str, str] = {
            AskedImage.of(a.image, Ticket(a.digest, a.audit)): label_name(a.label, classes)
            for a in news
        }
        out = self._folder.checkpoint_path(parent.round + 1)
        with self._desk.handed_over(news):
            adapted = rounds.adapt(parent, labels, out, pool=self._desk.pool, **self._options)
        log.info("Wrote %s, with %d labels.", out, adapted.history[-1].labels)
        self._adopt(adapted)
        return adapted

    def _adopt(self, checkpoint: Checkpoint) -> None:
        # Both import SciPy, which the first picture need not wait for.
        from lftl.evaluation.suspects import suspect_labels
        from lftl.loop.session import Session

        session = Session(checkpoint, self._desk.pool, self._recipe, self._options["device"])
        audited = audit(checkpoint)
        self.advice = advise(checkpoint, audited, self._target)
        with self._desk.changed:
            self._session, self.audit = session, str(audited or "")
            self._desk.changed.notify_all()
        found, digests = suspect_labels(checkpoint) or (), checkpoint.labels.digests
        self.suspects = {int(digests[entry]): alternative for entry, alternative in found}

    def _write_results(self, checkpoint: Checkpoint) -> None:
        from lftl.porting import export_model
        from lftl.report import write_report

        self.activity, number = "Writing the model and the report.", checkpoint.round
        form, suffix = _OWN_FORMATS.get(
            checkpoint.model.architecture.library, ("state-dict", ".pt")
        )
        names = [f"model_r{number}{suffix}", f"labels_r{number}.csv", f"report_r{number}.html"]
        model, labels, report = (self._folder.path / name for name in names)
        if not model.exists():
            export_model(checkpoint, form, model)
        export_model(checkpoint, "labels", labels, force=True)
        write_report(checkpoint, report, force=True)
        log.info("Wrote %s, %s and %s.", model, labels, report)
        self.results = names

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """A failure must not end the labelling, whose answers are safe either way."""
        try:
            yield
        except Exception as error:
            self.problem = str(error) or type(error).__name__
            log.error("%s", self.problem, exc_info=not isinstance(error, LftlError | OSError))

    @contextmanager
    def _showing(self, description: str, total: int) -> Iterator[progress.Advance]:
        before, done = self.activity, 0

        def advance(units: int) -> None:
            nonlocal done
            done += units
            self.activity = f"{description}: {done / total:.0%}."

        yield advance
        self.activity = before
