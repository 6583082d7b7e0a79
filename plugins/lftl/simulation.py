"""The whole loop on a labelled pool, whose own labels play the labeller."""

import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from operator import ne
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from lftl import rounds
from lftl.annotation.ledger import locate, unlabelled_rows
from lftl.config.budget import batch_sizes, label_count
from lftl.config.recipe_files import RecipeSource, load_recipe
from lftl.config.settings import Recipe
from lftl.data.descriptions import DescriptionSource
from lftl.data.listing import Places, resolved
from lftl.data.pool import Pool
from lftl.data.truth import Truth
from lftl.errors import LftlError
from lftl.evaluation.metrics import Evaluation
from lftl.loop.arguments import (
    CheckpointSource,
    check_strategy_was_asked_for,
    described,
    open_checkpoint,
    pool_for,
)
from lftl.loop.outputs import outputs_on, pool_of, prepared_pool
from lftl.sampling.registry import find_strategy
from lftl.store.atomic import atomic_path
from lftl.store.checkpoint import Checkpoint, label_name
from lftl.store.checkpoint_file import load_checkpoint

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RoundResult:
    checkpoint: Checkpoint
    seconds: float
    evaluation: Evaluation

    def as_dict(self) -> dict[str, object]:
        labels = int(self.checkpoint.labels.trained.sum())
        head = {"round": self.checkpoint.round, "labels": labels, "seconds": self.seconds}
        return head | asdict(self.evaluation)


def simulate(
    cur: CheckpointSource,
    pool: Places | None = None,
    out: str | Path | None = None,
    *,
    keep: Places = (),
    describe: DescriptionSource | None = None,
    recipe: RecipeSource | None = None,
    device: str = "auto",
    **settings: object,
) -> Iterator[RoundResult]:
    """Yield the starting model's result, then each round's. Rounds already in `out` are kept.

    The settings `total_budget` and `rounds` say how many labels are spent, over how many rounds.
    """
    started = time.perf_counter()
    checkpoint = described(open_checkpoint(cur), describe)
    chosen = load_recipe(recipe, settings, checkpoint.recipe)
    check_strategy_was_asked_for(chosen, settings)
    find_strategy(chosen.strategy)
    images = pool_for(checkpoint, pool)
    truth, classes = Truth(images.places), checkpoint.model.classes
    given = truth.of(images.ids, classes, checkpoint.aliases)
    answers = {i: label_name(c, classes) for i, c in zip(images.ids, given, strict=True)}
    images = prepared_pool(checkpoint, images, chosen, to_adapt=True)
    _batch_sizes(checkpoint, images, chosen)  # a bad budget fails before the first pass
    images = pool_of(outputs_on(checkpoint, images, chosen, device))

    def result(seconds: float | None = None) -> RoundResult:
        evaluation = rounds.evaluate(checkpoint, images, device=device, precision=chosen.precision)
        return RoundResult(checkpoint, seconds or time.perf_counter() - started, evaluation)

    yield result()
    for size in _batch_sizes(checkpoint, images, chosen):
        started = time.perf_counter()
        path = Path(out) / f"ckpt_r{checkpoint.round + 1}" if out else None
        if path and path.exists():
            checkpoint = _finished_round(path, checkpoint, images, answers, chosen, keep)
            yield result(checkpoint.history[-1].seconds)
            continue
        batch = rounds.score(
            checkpoint,
            pool=images,
            budget=size,
            recipe=chosen,
            device=device,
            strategy=chosen.strategy,
        )
        labels = {image: answers[image] for image in batch.images}
        checkpoint = rounds.adapt(
            checkpoint, labels, path, pool=images, keep=keep, recipe=chosen, device=device
        )
        yield result()


def demo(
    out: str | Path | None = None, *, device: str = "auto", **settings: object
) -> Iterator[RoundResult]:
    """Train a reader of printed digits, and `simulate` adapting it to handwriting.

    The images and checkpoints are kept in the folder `out`, if one is given.
    """
    from lftl.data.digits import write_handwritten_digits, write_printed_digits

    with TemporaryDirectory() as scratch:
        folder = Path(out or scratch)
        source, printed, handwritten = (folder / n for n in ("ckpt_r0", "printed", "handwritten"))
        writers = {printed: write_printed_digits, handwritten: write_handwritten_digits}
        for images, write in writers.items():
            if not images.exists():
                with atomic_path(images, durable=False) as partial:
                    write(partial)
        options: dict[str, Any] = {"device": device, **settings}
        if not source.exists():
            log.info("Training a source model on printed digits.")
            rounds.train_source(printed, source, recipe="demo", **options)
        log.info("Adapting it to handwritten digits.")
        yield from simulate(source, handwritten, folder, **options)


def _batch_sizes(checkpoint: Checkpoint, pool: Pool, recipe: Recipe) -> list[int]:
    total = label_count(recipe.total_budget, len(pool))
    left = len(np.unique(pool.digests[unlabelled_rows(checkpoint.labels, pool)]))
    if total > left:
        raise LftlError(f"The budget is {total} labels, but only {left} images are unlabelled.")
    return batch_sizes(total, recipe.rounds)


def _finished_round(
    path: Path,
    parent: Checkpoint,
    pool: Pool,
    answers: Mapping[str, str],
    recipe: Recipe,
    keep: Places,
) -> Checkpoint:
    found = load_checkpoint(path)
    differences = [key for key, value in vars(recipe).items() if vars(found.recipe)[key] != value]
    if not found.pool or not np.array_equal(found.pool.digests, pool.digests):
        differences.append("pool")
    if found.descriptions != parent.descriptions:
        differences.append("--describe")
    old, new = ({p for d in c.domains for p in d.places} for c in (parent, found))
    if (
        new - old - set(parent.pool.places if parent.pool else ())
        != {*map(str, resolved(keep))} - old
    ):
        differences.append("--keep")
    rows = locate(found.labels.ids, found.labels.digests, pool)
    given = zip(rows, found.labels.classes, found.labels.rounds == found.round, strict=True)
    names = found.model.classes
    if any(
        new and row >= 0 and answers[pool.ids[row]] != label_name(c, names) for row, c, new in given
    ):
        differences.append("set of labels")
    forms = (
        (m.architecture, m.preprocessing, list(m.classes)) for m in (found.model, parent.model)
    )
    if not found.history or found.history[-1].parent != parent.model.id or ne(*forms):
        differences.append("starting model")
    if differences:
        raise LftlError(
            f"{path} is from a run with another {', '.join(differences)}. Choose another --out."
        )
    return found
