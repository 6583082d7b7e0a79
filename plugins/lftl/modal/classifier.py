"""A checkpoint as a scikit-learn classifier."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from lftl import rounds
from lftl.annotation.answers import NEW_CLASS_HINT, SKIPS
from lftl.annotation.ledger import distinct, unlabelled_rows
from lftl.annotation.questions import AskedImage, Ticket
from lftl.config.recipe_files import RecipeSource, load_recipe
from lftl.data.descriptions import DescriptionSource
from lftl.data.listing import Places
from lftl.data.names import ClassNames, Names
from lftl.data.pool import Pool
from lftl.data.samples import EMPTY_POOL, including, names_places, pool_of_samples
from lftl.errors import LftlError, some_of
from lftl.loop.arguments import (
    CheckpointSource,
    described,
    open_checkpoint,
    pool_for,
)
from lftl.loop.outputs import outputs_on, pool_of, prepared_pool
from lftl.loop.sample import picking_scope
from lftl.loop.scoring import candidates_at, worth_asking
from lftl.sampling.candidates import Candidates
from lftl.store.checkpoint import OTHER, Checkpoint, PoolOutputs, label_name
from lftl.store.checkpoint_file import save_checkpoint
from lftl.store.hdf5 import loaded
from lftl.utils.arrays import NO_ROWS, Array, Floats, Rows, softmax


class VPAClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A checkpoint as a classifier, whose `fit` runs one round.

    Samples are image paths, pool IDs or pixel arrays; labels are class names or their indices,
    "(other)" where no class fits, or "(skip)".

    Args:
        checkpoint: where to start. It is read, never changed.
        pool: the unlabelled images, as folders, list files or samples. Default: the checkpoint's.
        keep: images of an old domain, as folders or lists, on which it must stay accurate.
        describe: a phrase for each class, as a CSV file or {class: phrase}, for the guide.
        recipe: a name or a file. Default: the checkpoint's.
        settings: recipe settings to change, such as {"seed": 1}.
    """

    def __init__(
        self,
        checkpoint: CheckpointSource,
        pool: Any = None,
        *,
        keep: Places = (),
        describe: DescriptionSource | None = None,
        recipe: RecipeSource | None = None,
        settings: Mapping[str, object] | None = None,
        device: str = "auto",
    ) -> None:
        self.checkpoint, self.pool, self.keep, self.device = checkpoint, pool, keep, device
        self.describe, self.recipe, self.settings = describe, recipe, settings
        self._start()

    def _start(self) -> None:
        self.checkpoint_: Checkpoint = described(open_checkpoint(self.checkpoint), self.describe)
        self.classes_ = np.array(self.checkpoint_.model.classes)
        self._recipe = load_recipe(self.recipe, self.settings, self.checkpoint_.recipe)
        self._pool: Pool | None = None

    @property
    def reject_below_(self) -> float | None:
        """The confidence under which no class is taken to fit, once `(other)` has been taught."""
        return self.checkpoint_.reject_below

    def initialize(self) -> Self:
        """`DeepActiveLearner` calls this. The checkpoint is already a trained model."""
        return self

    def fit(self, X: Any, y: Any) -> Self:
        """Run one round. Earlier labels still count, so `X` may or may not repeat them."""
        pool, rows = including(self._current_pool(), X)
        names = self._class_names(y, len(rows))
        # A repeated sample takes its last label: that is how `teach` passes a correction.
        latest = dict(zip(pool.digests[rows].tolist(), zip(rows, names, strict=True), strict=True))
        labels: dict[str, str] = {
            AskedImage.of(pool.ids[row], Ticket(digest, audit=False)): name
            for digest, (row, name) in latest.items()
        }
        self.checkpoint_ = rounds.adapt(
            self.checkpoint_,
            labels,
            pool=pool,
            keep=self.keep,
            recipe=self._recipe,
            device=self.device,
        )
        self._pool = pool
        return self

    partial_fit = fit

    def transform(self, X: Any) -> Floats:
        """(N, D) features."""
        outputs, rows = self._outputs(X)
        return loaded(outputs.features)[rows]

    def decision_function(self, X: Any) -> Floats:
        """(N, C) calibrated logits."""
        outputs, rows = self._outputs(X)
        return loaded(outputs.logits)[rows] / self.checkpoint_.temperature

    def predict_proba(self, X: Any) -> Floats:
        return softmax(self.decision_function(X))

    def predict(self, X: Any) -> Array:
        return self.classes_[self.decision_function(X).argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, in which an `(other)` is right if it is rejected."""
        truth, probabilities = np.array(self._class_names(y, len(X))), self.predict_proba(X)
        rejected = probabilities.max(axis=1) < (self.reject_below_ or 0)
        right = self.classes_[probabilities.argmax(axis=1)] == truth
        return float(np.average(np.where(truth == OTHER, rejected, right), weights=sample_weight))

    def save(self, path: str | Path, *, force: bool = False) -> None:
        """Write a checkpoint that the CLI, or another `VPAClassifier`, continues from."""
        save_checkpoint(self.checkpoint_, path, overwrite=force)

    def candidates(
        self, X: Any, count: int, settings: Mapping[str, object]
    ) -> tuple[Candidates, Rows]:
        """The samples of `X` that `lftl score` would pick `count` from, and their places in `X`."""
        pool, rows = self._including(X)
        pool = prepared_pool(self.checkpoint_, pool, self._recipe, to_adapt=True)
        recipe, names = self._recipe.updated(settings), [pool.ids[row] for row in rows]
        scope = picking_scope(self.checkpoint_, pool, count, recipe, pool.digests[rows])
        checkpoint, _, recipe = scope
        outputs = outputs_on(*scope, self.device)
        given = _rows_in(outputs, scope.pool, names)
        unlabelled = unlabelled_rows(checkpoint.labels, pool_of(outputs))
        present, _, places = np.intersect1d(unlabelled, given, return_indices=True)
        rows = distinct(present, outputs.digests)
        rows = worth_asking(rows, count, checkpoint, outputs, NO_ROWS, recipe, self.device)
        candidates = candidates_at(rows, checkpoint, outputs, None, recipe, self.device)
        return candidates, places[np.searchsorted(present, rows)]

    def set_params(self, **parameters: Any) -> Self:
        """A new checkpoint starts afresh. Other parameters keep the rounds done so far."""
        if unknown := sorted(parameters.keys() - self.get_params(deep=False).keys()):
            raise LftlError(f"VPAClassifier has no parameter {some_of(unknown)}.")
        reached = self.checkpoint_
        super().set_params(**parameters)
        self._start()
        if "checkpoint" not in parameters:
            self.checkpoint_ = described(reached, self.describe)
        return self

    def _current_pool(self) -> Pool:
        if self._pool is None:
            if self.pool is None or names_places(self.pool):
                self._pool = pool_for(self.checkpoint_, self.pool)
            elif hasattr(self.pool, "shape") or isinstance(self.pool, list | tuple):
                # By content, as that is all that `fit` will know of its samples.
                self._pool = including(EMPTY_POOL, self.pool)[0]
            else:
                self._pool = pool_of_samples(self.pool)
        return self._pool

    def _including(self, X: Any) -> tuple[Pool, Rows]:
        """The pool with the samples `X`, and their rows."""
        has_pool = self.pool is not None or self._pool is not None
        stored = self.checkpoint_.pool
        has_pool = has_pool or bool(stored and pool_of(stored).is_on_disk)
        return including(self._current_pool() if has_pool else EMPTY_POOL, X)

    def _outputs(self, X: Any) -> tuple[PoolOutputs, Rows]:
        pool, rows = self._including(X)
        wanted = pool.subset(np.unique(rows))
        outputs = outputs_on(self.checkpoint_, wanted, self._recipe, self.device)
        return outputs, _rows_in(outputs, wanted, [pool.ids[row] for row in rows])

    def _class_names(self, y: Any, count: int) -> list[str]:
        labels, classes = np.asarray(y).ravel(), self.checkpoint_.model.classes
        if len(labels) != count:
            raise LftlError(f"There are {count} samples but {len(labels)} labels.")
        names: Names = ClassNames(classes, SKIPS | self.checkpoint_.aliases)
        numeric = labels.dtype.kind in "iuf" and not (labels % 1).any()
        texts = [str(int(label) if numeric else label) for label in labels.tolist()]
        # Where the classes are themselves numbers, a number is a name, as `predict` gives it.
        if numeric and not all(name.isdecimal() for name in classes):
            names = Names("class index", map(str, range(len(classes))))
        found = [names.find(text) for text in texts]
        if None in found:
            complaint = names.complaint(texts[found.index(None)])
            raise LftlError(f"The labels hold an {complaint}.{NEW_CLASS_HINT}")
        return [label_name(index, classes) for index in found if index is not None]


def _rows_in(outputs: PoolOutputs, wanted: Pool, names: list[str]) -> Rows:
    """Each name's row in the `outputs` on the `wanted` images, or -1 if it was not wanted."""
    rows = {name: row for row, name in enumerate(outputs.ids)}
    lost = set(wanted.ids) - rows.keys()
    if unreadable := [name for name in names if name in lost]:
        raise LftlError(f"These images cannot be read: {some_of(unreadable)}. Leave them out.")
    return np.array([rows.get(name, -1) for name in names], np.intp)
