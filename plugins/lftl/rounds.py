"""Train, score, adapt and evaluate: the API behind the CLI and the modAL plugin.

A checkpoint argument is a path or a `Checkpoint`. `recipe` defaults to the checkpoint's own, and
further keyword arguments change single settings of it. `describe` gives the guide a phrase for
each class, as a CSV file or {class: phrase}; `adapt` keeps it for later rounds.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lftl.annotation.answers import LabelSource
from lftl.annotation.examples import class_examples
from lftl.annotation.formats.registry import check_format, write_batch
from lftl.annotation.questions import Batch, Question
from lftl.config.budget import Budget
from lftl.config.recipe_files import RecipeSource, load_recipe
from lftl.config.settings import Recipe
from lftl.config.values import share_in
from lftl.data.depth import with_white_levels
from lftl.data.descriptions import DescriptionSource
from lftl.data.listing import Places, resolved
from lftl.data.pool import Pool, file_digests, open_pool
from lftl.data.truth import Truth
from lftl.errors import LftlError, as_path
from lftl.evaluation.audit import audit as audit_of
from lftl.evaluation.labelled_images import labelled_images
from lftl.evaluation.metrics import Evaluation
from lftl.loop.adapting import adapt_round
from lftl.loop.arguments import (
    CheckpointSource,
    PoolSource,
    check_device_name,
    check_output,
    check_strategy_was_asked_for,
    described,
    open_checkpoint,
    pool_for,
)
from lftl.loop.domains import KeepImages
from lftl.loop.outputs import are_current, outputs_on, pool_of, prepared_pool
from lftl.loop.sample import picking_scope
from lftl.loop.scoring import batch_size, previous_logits, score_logits, score_pool
from lftl.store.checkpoint import Checkpoint
from lftl.store.checkpoint_file import save_checkpoint
from lftl.store.hdf5 import loaded
from lftl.store.savepoints import savepoint_folder
from lftl.utils.arrays import Rows
from lftl.utils.white_levels import UNKNOWN

log = logging.getLogger(__name__)


def train_source(
    data: Places,
    out: str | Path | None = None,
    *,
    recipe: RecipeSource = "default",
    device: str = "auto",
    force: bool = False,
    **settings: object,
) -> Checkpoint:
    """Train a first model on labelled images.

    Args:
        data: a folder for each class, or a list of `path label` lines.
        out: where to save the checkpoint, if anywhere. `force` replaces an existing file.
    """
    chosen = load_recipe(recipe, settings)
    check_output(out, force, data, recipe, chosen.backbone, chosen.backbone_weights)
    truth, pool = Truth(data), open_pool(data)

    from lftl.training.source import train_source_model

    with savepoint_folder(pool.location, chosen) as savepoints:
        model = train_source_model(pool, truth, chosen, device, savepoints)
        return _saved(Checkpoint(model, chosen), out, force)


def score(
    cur: CheckpointSource,
    *,
    prev: CheckpointSource | None = None,
    pool: PoolSource | None = None,
    budget: Budget | None = None,
    audit: int = 0,
    out: str | Path | None = None,
    format: str = "csv",
    force: bool = False,
    describe: DescriptionSource | None = None,
    recipe: RecipeSource | None = None,
    device: str = "auto",
    **settings: object,
) -> Batch:
    """Pick the next batch to label.

    Args:
        cur: the checkpoint, or a `.npy` file of (N, C) logits.
        prev: the model that CAS contrasts it with, in the same form. Default: its parent.
        pool: the new images, as folders or lists. Default: the checkpoint's.
        budget: how many to pick, as a count or a share such as "5%". Default: the last batch's.
        audit: how many random images to add, whose labels measure accuracy.
        out: where to write the batch for a labeller, if anywhere.
        format: csv, html, folder, label-studio or cvat.
    """
    check_format(format)
    check_output(out, force, cur, prev, pool, describe, recipe)
    logits, earlier_logits, classes = _npy(cur), _npy(prev), list[str]()
    examples: Iterable[tuple[int, str]] = ()
    if logits or earlier_logits:
        needs_images = pool is not None or audit or describe or format != "csv"
        if not logits or (prev and not earlier_logits) or needs_images:
            raise LftlError(
                "Logits in .npy go with other .npy logits, and no --pool, --audit, --describe "
                "or --format."
            )
        chosen = load_recipe(recipe or Recipe(), settings)
        check_strategy_was_asked_for(chosen, settings)
        batch = score_logits(logits, earlier_logits, budget, chosen)
    else:
        checkpoint = described(open_checkpoint(cur), describe)
        chosen = load_recipe(recipe, settings, checkpoint.recipe)
        check_strategy_was_asked_for(chosen, settings)
        batch = _score_images(checkpoint, prev, pool, budget, audit, chosen, device)
        classes += checkpoint.model.classes
        if checkpoint.pool:
            examples = class_examples(checkpoint.labels, pool_of(checkpoint.pool))
    if out is not None:
        write_batch(format, Path(out), batch, classes, force, examples)
    return batch


def adapt(
    cur: CheckpointSource,
    labels: LabelSource | Sequence[LabelSource] = (),
    out: str | Path | None = None,
    *,
    pool: PoolSource | None = None,
    keep: Places = (),
    final: bool = False,
    describe: DescriptionSource | None = None,
    recipe: RecipeSource | None = None,
    device: str = "auto",
    force: bool = False,
    **settings: object,
) -> Checkpoint:
    """Run one round, with the labels so far and the new ones.

    Args:
        labels: answer files or folders, or {image ID: class}. Of several, the last wins.
        out: where to save the new checkpoint, if anywhere. `force` replaces an existing file.
        pool: the new images, as folders or lists. Default: the checkpoint's.
        keep: images of an old domain, labelled or not, on which the model must stay accurate.
        final: also train on the audit, which then no longer measures this model.
    """
    checkpoint = described(open_checkpoint(cur), describe)
    chosen = load_recipe(recipe, settings, checkpoint.recipe)
    several = labels if isinstance(labels, list | tuple) else [labels]
    sources = [
        s if isinstance(s, Mapping) else as_path(s, "Labels outside a dict") for s in several
    ]
    check_device_name(device)
    check_output(out, force, checkpoint, pool, keep, describe, recipe, *sources)
    images = prepared_pool(checkpoint, pool_for(checkpoint, pool), chosen, to_adapt=True)

    kept = [_images_to_keep(checkpoint, p, images) for p in resolved(keep)]
    source_images = _source_images(checkpoint, chosen, images) if chosen.beta_source else None
    with savepoint_folder(checkpoint.model.id, images.location, chosen) as savepoints:
        adapted = adapt_round(
            checkpoint, images, sources, chosen, device, savepoints, source_images, final, kept
        )
        return _saved(adapted, out, force)


def evaluate(
    cur: CheckpointSource,
    data: PoolSource | None = None,
    *,
    wanted_precision: float | str | None = None,
    device: str = "auto",
    **settings: object,
) -> Evaluation:
    """Accuracy on class folders or a `path label` list.

    Without `data`: on the audited images if there are any, else by the pool's own labels.
    With a `wanted_precision`, such as 0.95, the result's `acceptance` has a threshold for it.
    """
    wanted = None if wanted_precision is None else share_in(wanted_precision, "The precision")
    checkpoint = open_checkpoint(cur)
    chosen = load_recipe(None, settings, checkpoint.recipe)
    if data is None and (audited := audit_of(checkpoint, wanted)):
        if are_current(checkpoint, chosen):
            return audited
        outputs = outputs_on(checkpoint, pool_for(checkpoint, None), chosen, device)
        return audit_of(replace(checkpoint, pool=outputs), wanted) or audited
    if data is None and not checkpoint.pool:
        raise LftlError("This checkpoint has no pool yet. Name labelled images with --data.")
    hint = "\nTo measure on a pool without labels, add --audit N to the next lftl score."
    pool = pool_for(checkpoint, data)
    found = labelled_images(checkpoint, pool, chosen, device, hint * (data is None))
    return found.evaluation(wanted)


def predict(
    cur: CheckpointSource,
    data: PoolSource | None = None,
    *,
    top: int = 1,
    device: str = "auto",
    **settings: object,
) -> list[tuple[Any, ...]]:
    """(image, class, confidence) for each readable image, in the order of names or positions.

    With a `top` above 1, a row goes on with the class and confidence of each runner-up.
    """
    checkpoint = open_checkpoint(cur)
    classes = checkpoint.model.classes
    if type(top) is not int or not 1 <= top <= len(classes):
        raise LftlError(f"top is {top!r}, but must be from 1 to the {len(classes)} classes.")
    chosen = load_recipe(None, settings, checkpoint.recipe)
    outputs = outputs_on(checkpoint, pool_for(checkpoint, data), chosen, device)
    probabilities = checkpoint.probabilities(loaded(outputs.logits))
    rows = np.arange(len(outputs.ids))
    columns: list[Sequence[Any]] = [outputs.ids]
    for _ in range(top):
        best = probabilities.argmax(axis=1)
        columns += [[classes[index] for index in best], probabilities[rows, best].tolist()]
        probabilities[rows, best] = -1
    return sorted(
        zip(*columns, strict=True), key=lambda row: (len(row[0]) * row[0].isdecimal(), row[0])
    )


def recipe_in_force(
    cur: CheckpointSource | None = None, *, recipe: RecipeSource | None = None, **settings: object
) -> Recipe:
    """The settings that the other functions would use with these arguments."""
    return load_recipe(recipe, settings, None if cur is None else open_checkpoint(cur).recipe)


def _score_images(
    checkpoint: Checkpoint,
    prev: CheckpointSource | None,
    pool: PoolSource | None,
    budget: Budget | None,
    audit: int,
    recipe: Recipe,
    device: str,
) -> Batch:
    def batch_from(images: Pool) -> Batch:
        count = batch_size(checkpoint, budget, len(images), recipe)
        scope = picking_scope(checkpoint, images, count, recipe)
        outputs, previous = outputs_on(*scope, device), None
        if prev is not None:
            previous = previous_logits(open_checkpoint(prev), checkpoint, outputs, recipe, device)
        wanted = budget if scope.pool is images else count
        return score_pool(scope.checkpoint, outputs, previous, wanted, audit, scope.recipe, device)

    if pool is None and checkpoint.pool and are_current(checkpoint, recipe):
        stored = pool_of(checkpoint.pool)
        batch = batch_from(replace(stored, white=stored.white or UNKNOWN))  # opens no image
        if not _any_changed(batch.questions, stored):
            return batch
    return batch_from(prepared_pool(checkpoint, pool_for(checkpoint, pool), recipe, to_adapt=True))


def _npy(source: CheckpointSource | None) -> Path | None:
    is_npy = isinstance(source, str | Path) and Path(source).suffix.lower() == ".npy"
    return Path(str(source)) if is_npy else None


def _any_changed(questions: Sequence[Question], pool: Pool) -> bool:
    """Whether a pick is gone or is another picture now. A pool out of reach is taken as stored."""
    if not pool.is_on_disk:
        return False
    on_disk = {q.file: q.ticket.digest for q in questions if isinstance(q.file, Path)}
    files, digests = list(on_disk), list(on_disk.values())
    return not all(map(Path.is_file, files)) or file_digests(files).tolist() != digests


def _images_to_keep(checkpoint: Checkpoint, place: Path, pool: Pool) -> KeepImages:
    images = open_pool(place)
    # An image in both would bring in a pool label that nobody asked for.
    images = images.subset(np.flatnonzero(~np.isin(images.digests, pool.digests)))
    if not len(images):
        raise LftlError(f"{place} holds only pool images. --keep takes those of an old domain.")
    try:
        labels = Truth(place).of(images.ids, checkpoint.model.classes, checkpoint.aliases)
    except LftlError as error:
        log.debug("%s", error)
        log.info("%s is not labelled with the model's classes, so its predictions are kept.", place)
        return KeepImages(images, None)
    return KeepImages(images, labels)


def _source_images(checkpoint: Checkpoint, recipe: Recipe, pool: Pool) -> tuple[Pool, Rows]:
    from lftl.data.pixels import readable

    if not recipe.source_data:
        raise LftlError("This recipe also trains on source images. Add --set source_data=FOLDER.")
    source = with_white_levels(open_pool(recipe.source_data), 0)
    # An image in both would bring in a pool label that nobody asked for.
    source = source.subset(np.flatnonzero(~np.isin(source.digests, pool.digests)))
    if not len(source := readable(source, checkpoint.model.preprocessing)):
        raise LftlError(f"{recipe.source_data} holds no readable image from outside the pool.")
    return source, Truth(recipe.source_data).of(source.ids, checkpoint.model.classes)


def _saved(checkpoint: Checkpoint, out: str | Path | None, force: bool) -> Checkpoint:
    if out is not None:
        save_checkpoint(checkpoint, out, overwrite=force)
    return checkpoint
