"""All that a checkpoint holds by class, moved to a new list of classes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lftl.store.checkpoint import (
    NO_CLASS,
    Anchors,
    Checkpoint,
    ClassChanges,
    Domain,
    Model,
    PoolOutputs,
    Weights,
)
from lftl.store.hdf5 import Stored, loaded
from lftl.utils.arrays import Array, Digests, Floats, Rows, logits_of

# An earlier model's prediction of a class that has since been dropped. It equals no label.
_DROPPED = np.iinfo(np.int32).max


def regrouped(checkpoint: Checkpoint, groups: Mapping[str, Sequence[int]]) -> Checkpoint:
    """`groups` names each new class and the old ones that it holds, of which there may be none."""
    names, old_names = list(groups), checkpoint.model.classes
    mapping = _Regrouping(list(groups.values()), len(old_names))
    model = checkpoint.model.with_classifier(mapping.classifier(checkpoint.model.classifier))
    labels = replace(checkpoint.labels, classes=mapping.labels(checkpoint.labels.classes))
    base, unmerged = checkpoint.base_classifier, _unmerged(groups, old_names)
    return replace(
        checkpoint,
        model=replace(model, classes=names),
        pool=checkpoint.pool and _outputs(checkpoint.pool, model, mapping),
        sample=checkpoint.sample and _outputs(checkpoint.sample, model, mapping),
        labels=labels,
        answers=replace(checkpoint.answers, classes=mapping.labels(checkpoint.answers.classes)),
        anchors=_anchors(checkpoint.anchors, labels.digests[labels.trained]),
        descriptions={unmerged[n]: d for n, d in checkpoint.descriptions.items() if n in unmerged},
        base_classifier=None if base is None else mapping.classifier(base),
        domains=[_domain(domain, mapping) for domain in checkpoint.domains],
        packaging=replace(checkpoint.packaging, extras=mapping.extras(checkpoint.packaging.extras)),
        class_changes=_changes(checkpoint, groups, mapping),
    )


class _Regrouping:
    def __init__(self, groups: Sequence[Sequence[int]], old_count: int) -> None:
        self._groups, self._new_of_old = [list(g) for g in groups], np.full(old_count, NO_CLASS)
        for new, members in enumerate(self._groups):
            self._new_of_old[members] = new
        self._staying, self.adds = self._new_of_old >= 0, not all(self._groups)

    def labels(self, old: Rows, dropped: int | Rows = NO_CLASS) -> Rows:
        """Values that are no class stay as they are."""
        is_class = (old >= 0) & (old < len(self._new_of_old))
        new = self._new_of_old[np.where(is_class, old, 0)]
        return np.where(is_class, np.where(new < 0, dropped, new), old).astype(old.dtype)

    def logits(self, old: Floats | Stored[Floats]) -> Floats:
        """An added class gets the mean, which is never the largest."""
        table = loaded(old)
        mean = table[:, self._staying].mean(axis=1)
        return self._columns(lambda g: np.logaddexp.reduce(table[:, g], axis=1) if g else mean)

    def probabilities(self, old: Floats) -> Floats:
        """What the dropped classes held is spread evenly, as for an image of no class."""
        new = self._columns(lambda group: old[:, group].sum(axis=1))
        new += (1 - new.sum(axis=1, keepdims=True)).clip(min=0) / new.shape[1]
        of_no_class = (np.ptp(old, axis=1) == 0) | ~self._staying[old.argmax(axis=1)]
        return np.where(of_no_class[:, None], np.float32(1 / new.shape[1]), new)

    def classifier(self, old: Floats | Stored[Floats]) -> Floats:
        rows = loaded(old)
        mean = rows[self._staying].mean(axis=0)
        return np.ascontiguousarray(self._columns(lambda g: _merged_row(rows[g], mean)).T)

    def extras(self, old: Weights | Stored[Weights]) -> Weights:
        """An auxiliary head, or a loss's weights, must still have a row for each class."""

        def rows(array: Array) -> Array:
            return np.stack([array[group or slice(None)].mean(axis=0) for group in self._groups])

        by_class = (len(self._new_of_old),)
        return {
            key: rows(a) if a.shape[:1] == by_class and key.endswith(("weight", "bias")) else a
            for key, a in loaded(old).items()
        }

    def _columns(self, of_group: Callable[[list[int]], Floats]) -> Floats:
        return np.column_stack([of_group(group) for group in self._groups]).astype(np.float32)


def _merged_row(rows: Floats, mean: Floats) -> Floats:
    """One linear output for the largest of several.

    A class's features lie along its own row, so the blend is made to match the largest there.
    """
    if len(rows) < 2:
        return rows[0] if len(rows) else mean
    centred = (rows - mean).astype(np.float64)
    gram = centred[:, :-1] @ centred[:, :-1].T
    return mean + np.linalg.lstsq(gram, gram.max(axis=1), rcond=1e-3)[0] @ centred


def _outputs(pool: PoolOutputs, model: Model, mapping: _Regrouping) -> PoolOutputs:
    logits = logits_of(loaded(model.classifier), loaded(pool.features))
    tables: dict[str, Any] = {
        column: mapping.logits(table)
        for column in pool.EARLIER_LOGITS
        if (table := getattr(pool, column)) is not None
    }
    if pool.past_predictions is not None:
        tables["past_predictions"] = mapping.labels(loaded(pool.past_predictions), _DROPPED)
    if pool.taught is not None:
        tables["taught"] = mapping.labels(loaded(pool.taught), logits.argmax(axis=1))
    other = None if mapping.adds else pool.other  # some of it may be the new class
    return replace(pool.without_names(), logits=logits, other=other, **tables)


def _anchors(anchors: Anchors, labelled: Digests) -> Anchors:
    rows = np.flatnonzero(np.isin(anchors.digests, labelled))
    return Anchors(
        [anchors.ids[row] for row in rows.tolist()], anchors.digests[rows], anchors.features[rows]
    )


def _domain(domain: Domain, mapping: _Regrouping) -> Domain:
    predicted = mapping.labels(domain.predicted, _DROPPED)
    return replace(domain, targets=mapping.probabilities(domain.targets), predicted=predicted)


def _unmerged(groups: Mapping[str, Sequence[int]], old_names: Sequence[str]) -> dict[str, str]:
    """The new name of each class that stays as it was."""
    return {old_names[group[0]]: name for name, group in groups.items() if len(group) == 1}


def _changes(
    checkpoint: Checkpoint, groups: Mapping[str, Sequence[int]], mapping: _Regrouping
) -> ClassChanges:
    before, old_names = checkpoint.class_changes, checkpoint.model.classes
    added = {
        name: min((before.added[old_names[old]] for old in group), default=checkpoint.round)
        for name, group in groups.items()
        if all(old_names[old] in before.added for old in group)
    }
    known = {**before.former, **{name: index for index, name in enumerate(old_names)}}
    labels = mapping.labels(np.array([*known.values()])).tolist()
    former = {name: label for name, label in zip(known, labels, strict=True) if name not in groups}
    return ClassChanges(added, former)
