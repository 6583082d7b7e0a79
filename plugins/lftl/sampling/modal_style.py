"""Running a modAL-style strategy, `function(learner, X, n_instances)`, on stored outputs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lftl.errors import LftlError
from lftl.sampling.candidates import Candidates, Picks, Strategy
from lftl.utils.arrays import Floats, Rows, softmax


class StoredLearner:
    """What such a strategy sees: a fitted learner whose samples are feature rows."""

    on_transformed = False

    def __init__(self, candidates: Candidates) -> None:
        self._classify = candidates.classify
        self.estimator = self
        self.classes_ = np.arange(candidates.logits[:1].shape[1])
        labelled = candidates.labelled_features()
        self.X_training = labelled if len(labelled) else None

    def predict_proba(self, X: Floats) -> Floats:
        return softmax(self._classify(np.asarray(X)))

    def predict(self, X: Floats) -> Rows:
        return self.predict_proba(X).argmax(axis=1)


def from_modal_style(name: str, function: Callable[..., Any]) -> Strategy:
    def strategy(candidates: Candidates, count: int) -> Picks:
        learner, features = StoredLearner(candidates), candidates.features()
        # Such strategies draw from NumPy's global state.
        outer_state = np.random.get_state()
        np.random.seed(candidates.rng().integers(2**32))
        try:
            result = function(learner, features, n_instances=count)
        except Exception as error:
            raise LftlError(f"The strategy {name} failed: {error!r}") from error
        finally:
            np.random.set_state(outer_state)
        return _as_picks(name, result, count, len(candidates))

    return strategy


def _as_picks(name: str, result: Any, count: int, pool_size: int) -> Picks:
    paired = isinstance(result, tuple) and len(result) == 2 and np.ndim(result[0]) > 0
    indices, metrics = result if paired else (result, None)
    rows = np.asarray(indices).ravel()
    valid = rows.dtype.kind in "iu" and ((rows >= 0) & (rows < pool_size)).all()
    if not valid or not len(rows) == len(set(rows.tolist())) == count:
        raise LftlError(
            f"The strategy {name} must return {count} different row numbers below {pool_size}, "
            f"alone or with their scores, but returned {rows[:10].tolist()}."
        )
    # Older strategies return the rows' features instead.
    scored = np.asarray(metrics).shape == (count,)
    return Picks(rows.astype(np.intp), np.asarray(metrics if scored else range(count), np.float32))
