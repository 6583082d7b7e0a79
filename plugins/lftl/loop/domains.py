"""Earlier pools and `--keep` images: remembering them, replaying them, and how they fare."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lftl.annotation.ledger import placed
from lftl.config.settings import Recipe
from lftl.data.listing import is_folder, list_images
from lftl.data.pool import Pool, file_digests
from lftl.loop.outputs import outputs_on, pool_of
from lftl.store.checkpoint import (
    NO_CLASS,
    SKIPPED,
    Checkpoint,
    Domain,
    DomainCheck,
    Model,
    PoolOutputs,
)
from lftl.store.hdf5 import loaded, rows_of
from lftl.training.round_data import KeptImages
from lftl.training.targets import Targets
from lftl.utils.arrays import Digests, Floats, Mask, Rows, find, softmax


class KeepImages(NamedTuple):
    """Old-domain images, with the label of each if they have any."""

    pool: Pool
    labels: Rows | None


def domains_for(
    parent: Checkpoint, pool: Pool, keep: Sequence[KeepImages], recipe: Recipe, device: str
) -> list[Domain]:
    """The domains that a round on `pool` must keep. One that has become the pool again is none."""
    domains = list(parent.domains)
    for left in _left_behind(parent, pool, recipe):
        domains = [*(d for d in domains if not _is_same(d, left)), left]
    domains = [d for d in domains if not np.isin(d.digests, pool.digests).all()]
    for images in keep:
        known = [d for d in domains if _is_same(d, images.pool)]
        # What an earlier model or teacher said of unlabelled images is closer to their domain.
        if images.labels is not None or not known or not all(_on_disk(d).all() for d in known):
            others = (d for d in domains if not _is_same(d, images.pool))
            domains = [*others, _kept(parent, images, recipe, device)]
    return domains


def _is_same(domain: Domain, images: Domain | Pool) -> bool:
    """A place alone does not tell, as a list may be written anew for each domain."""
    return [*domain.places] == [*images.places] and _overlap(domain.digests, images.digests)


def _overlap(first: Digests, second: Digests) -> bool:
    """Whether either is mostly the other's images, as after adding some or taking some out."""
    smaller, larger = sorted((first, second), key=len)
    return bool(2 * np.isin(smaller, larger).sum() >= len(smaller))


class EarlierDomain:
    """A domain's images that are on disk and not in the `pool`, split into replayed and checked."""

    def __init__(self, domain: Domain, pool: Pool, recipe: Recipe) -> None:
        self._domain, self._recipe = domain, recipe
        self._images = Pool(
            domain.places, domain.root, domain.ids, domain.digests, {}, domain.white
        )
        usable = _on_disk(domain) & ~np.isin(domain.digests, pool.digests)
        checked = (domain.digests % np.uint64(recipe.keep_folds) == 0) & ~domain.answered
        self._replayed = np.flatnonzero(usable & ~checked)
        self._checked = np.flatnonzero(usable & checked & (np.ptp(domain.targets, axis=1) > 0))

    def replayed(self) -> list[KeptImages]:
        if not len(rows := self._replayed) or not self._recipe.beta_keep:
            return []
        return [KeptImages(self._images.subset(rows), self._domain.targets[rows])]

    def check(self, model: Model, device: str) -> DomainCheck:
        domain, rows = self._domain, self._checked
        unchecked = DomainCheck(self._images.location or "A pool from Python", domain.basis)
        if not len(rows):
            return unchecked
        checked = self._images.subset(rows)
        outputs = outputs_on(Checkpoint(model, self._recipe), checked, self._recipe, device)
        wanted, now = domain.targets[rows].argmax(axis=1), loaded(outputs.logits).argmax(axis=1)
        before, after = (float(np.mean(c == wanted)) for c in (domain.predicted[rows], now))
        return replace(unchecked, images=len(rows), before=before, after=after)


def _on_disk(domain: Domain) -> Mask:
    for place in map(Path, domain.places):
        if is_folder(place) and place.is_file():  # a zip, which the cache may no longer hold
            list_images(place)
    files = [domain.root / name for name in domain.ids]
    found = np.array([file.is_file() for file in files], bool)
    found[found] = (
        file_digests([files[row] for row in np.flatnonzero(found)]) == domain.digests[found]
    )
    return found


def _left_behind(parent: Checkpoint, pool: Pool, recipe: Recipe) -> Iterator[Domain]:
    """The places of the last pool that have no image in this one.

    Images that were taken out of a place that remains are the user's to forget, unless the two
    pools have little in common.
    """
    if not (stored := parent.pool) or not (gone := ~np.isin(stored.digests, pool.digests)).any():
        return
    folders = [
        (places, inside)
        for places, inside in _by_folder(stored)
        if inside.any() and gone[inside].all() and not {*places} <= {*pool.places}
    ]
    if folders and not gone.all():
        for places, inside in folders:
            yield from _remembered(parent, replace(stored, places=places), inside, recipe)
    elif not _overlap(stored.digests, pool.digests):
        is_reused = bool(stored.places) and {*stored.places} <= {*pool.places}
        left = _remembered(parent, stored, gone, recipe)
        # A folder whose files have changed leaves nothing to rehearse, but a list does.
        yield from (domain for domain in left if not is_reused or _on_disk(domain).any())


def _by_folder(stored: PoolOutputs) -> Iterator[tuple[Sequence[str], Mask]]:
    for place in stored.places:
        folder = Path(place)
        if folder != stored.root and folder.is_relative_to(stored.root):
            prefix = f"{folder.relative_to(stored.root).as_posix()}/"
            yield [place], np.array([name.startswith(prefix) for name in stored.ids])


def _remembered(
    parent: Checkpoint, stored: PoolOutputs, inside: Mask, recipe: Recipe
) -> Iterator[Domain]:
    labels, pool = parent.labels, pool_of(stored)
    answered, entries = placed(labels, labels.trained | (labels.classes == NO_CLASS), pool)
    usable = inside & ~np.isin(pool.digests, labels.digests[labels.classes == SKIPPED])
    if stored.held_out is not None:
        usable &= ~loaded(stored.held_out)
    # Rows are ordered by a hash, so the first ones are a random sample.
    rows = np.union1d(np.flatnonzero(usable)[: recipe.domain_images], answered[inside[answered]])
    if not len(rows):
        return
    logits = rows_of(stored.logits, rows)
    if stored.consensus is None:
        targets, basis = softmax(logits), "the model"
    else:
        other = None if stored.other is None else rows_of(stored.other, rows)
        targets, basis = Targets.of(rows_of(stored.consensus, rows), other).outputs, "the teacher"
    has_answer = np.isin(rows, answered)
    given = labels.classes[entries[inside[answered]]]
    targets[has_answer] = Targets.of_labels(given, logits.shape[1]).outputs
    yield _domain(pool.subset(rows), targets, has_answer, logits.argmax(axis=1), basis)


def _kept(parent: Checkpoint, images: KeepImages, recipe: Recipe, device: str) -> Domain:
    sample = images.pool.subset(np.arange(min(len(images.pool), recipe.domain_images)))
    outputs = outputs_on(Checkpoint(parent.model, recipe), sample, recipe, device)
    logits, pool = loaded(outputs.logits), pool_of(outputs)
    if images.labels is None:
        targets, basis = softmax(logits), "the model"
    else:
        labels = images.labels[find(pool.digests, sample.digests)]
        targets, basis = Targets.of_labels(labels, logits.shape[1]).outputs, "labels"
    return _domain(pool, targets, np.zeros(len(pool), bool), logits.argmax(axis=1), basis)


def _domain(pool: Pool, targets: Floats, answered: Mask, predicted: Rows, basis: str) -> Domain:
    images = (pool.places, pool.root, pool.ids, pool.digests)
    return Domain(*images, targets, answered, predicted, basis, pool.white)
