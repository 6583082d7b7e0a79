"""Query strategies for modAL learners."""

from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from lftl.annotation.ledger import distinct
from lftl.config.settings import Recipe
from lftl.errors import LftlError
from lftl.modal.classifier import VPAClassifier
from lftl.modal.history import PredictionHistory, Predictions
from lftl.modal.learners import Samples, predict, taught_count
from lftl.modal.migrations import migrated_state
from lftl.modal.samples import sample_count, sample_keys
from lftl.sampling.candidates import Candidates
from lftl.sampling.cas import check_cas_settings
from lftl.sampling.registry import find_strategy, pick
from lftl.store.atomic import atomic_path
from lftl.utils.arrays import Floats, Rows


class Sampling:
    """Any strategy that `--strategy` takes, as a modAL `query_strategy` for one learner.

    `settings` are recipe settings such as `seed`. A `VPAClassifier`'s recipe gives the others.
    """

    def __init__(self, strategy: str, **settings: object) -> None:
        find_strategy(strategy)
        self._settings = {"strategy": strategy, **settings}
        self._recipe = Recipe().updated(self._settings)
        self._history = PredictionHistory()

    def __call__(
        self, learner: Any, X: Any, n_instances: int = 1, **predict_kwargs: Any
    ) -> tuple[Rows, Floats]:
        """The rows of `X` to label, first pick first, and their scores."""
        if not sample_count(X):
            raise LftlError("The pool is empty, so there is nothing to ask for.")
        estimator, history = getattr(learner, "estimator", learner), self._history
        if isinstance(estimator, VPAClassifier):
            candidates, order = estimator.candidates(X, n_instances, self._settings)
        else:
            candidates, order, history = self._candidates(learner, X, n_instances, predict_kwargs)
        picks = pick(candidates, n_instances)
        self._history = history  # last, because modAL repeats a call that fails
        return order[picks.rows], picks.scores

    def save(self, path: str | Path) -> None:
        """Write the remembered predictions, as NumPy arrays."""
        with atomic_path(Path(path), overwrite=True) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **self._history.as_arrays())

    def load(self, path: str | Path) -> Self:
        """Go on from what `save` wrote."""
        try:
            with np.load(path) as arrays:
                self._history = PredictionHistory.from_arrays(arrays)
        except (KeyError, ValueError, TypeError, EOFError, BadZipFile) as error:
            raise LftlError(f"{path} is not a saved strategy: {error}") from None
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {"settings": self._settings, "history": self._history.as_arrays()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrated_state(state)
        self._settings, self._recipe = state["settings"], Recipe().updated(state["settings"])
        self._history = PredictionHistory.from_arrays(state["history"])

    def _candidates(
        self, learner: Any, X: Any, count: int, predict_kwargs: dict[str, Any]
    ) -> tuple[Candidates, Rows, PredictionHistory]:
        """In the order of their keys, so that the pool's own order changes nothing."""
        keys = sample_keys(X)
        order = np.argsort(keys)
        samples, history, previous = Samples(learner, X, predict_kwargs), self._history, None
        if now := predict(learner, X, predict_kwargs):
            classes, log_probabilities = now
            seen = Predictions(keys[order], classes, log_probabilities.take(order, axis=0))
            history, logits, previous = history.after(seen, taught_count(learner))
        else:
            logits = np.zeros((len(order), 2), np.float32)  # nothing is learnt yet
        first = distinct(np.arange(len(order)), keys[order])
        if count <= len(first) < len(order):  # copies fill a batch only if nothing else can
            order, logits = order[first], logits[first]
            previous = None if previous is None else previous[first]
        candidates = Candidates(
            logits=logits,
            previous=previous,
            features=lambda: samples.features()[order],
            labelled_features=samples.labelled_features,
            classify=samples.classify,
            recipe=self._recipe,
        )
        return candidates, order, history


class ContrastiveSampling(Sampling):
    """The paper's Contrastive Active Sampling. See `lftl.cas_scores` for the arguments."""

    def __init__(self, alpha: float = 0.03, lam: float = 0.1, kappa: int = 100) -> None:
        check_cas_settings(alpha, lam, kappa)
        super().__init__("cas", alpha=alpha, lam=lam, kappa=kappa, cas_space="log")
