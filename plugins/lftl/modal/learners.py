"""Asking any modAL learner or committee for what a strategy needs."""

from typing import Any

import numpy as np

from lftl.errors import LftlError
from lftl.modal.samples import as_array, as_features, sample_count
from lftl.utils.arrays import Array, Floats

_ZERO = 1e-12  # stands in for a probability of zero, whose logarithm has no contrast


def predict(learner: Any, X: Any, options: dict[str, Any]) -> tuple[Array, Floats] | None:
    """Class names as text and (N, C) log-probabilities, or None if the learner is not fitted."""
    try:
        probabilities = as_array(learner.predict_proba(X, **options))
    except Exception as error:
        if type(error).__name__ in ("NotFittedError", "NotInitializedError"):
            return None
        raise
    _check(probabilities, sample_count(X))
    width = probabilities.shape[1]
    classes = getattr(getattr(learner, "estimator", learner), "classes_", None)
    names = np.arange(width) if classes is None or len(classes) != width else as_array(classes)
    if names.dtype.kind in "biuf":  # 1 and 1.0 are one class
        names = names.astype(np.float64)
    if width == 1:  # a model that has met one class is sure of it against any other
        return np.append(names.astype(str), ""), _log(np.pad(probabilities, ((0, 0), (0, 1))))
    return names.astype(str), _log(probabilities)


def taught_count(learner: Any) -> int:
    """How many labels the learner holds, or -1 if it keeps none."""
    members = getattr(learner, "learner_list", [learner])
    taught = [getattr(member, "y_training", None) for member in members]
    return -1 if any(y is None for y in taught) else sum(map(sample_count, taught))


class Samples:
    """Features for a learner that offers none: the samples' own numbers."""

    def __init__(self, learner: Any, X: Any, options: dict[str, Any]) -> None:
        self._learner, self._X, self._options = learner, X, options
        self._transformed = getattr(learner, "on_transformed", False)

    def features(self) -> Floats:
        return self._features_of(self._X)

    def labelled_features(self) -> Floats:
        first = getattr(self._learner, "learner_list", [self._learner])[0]
        taught = getattr(first, "X_training", None)
        return self.features()[:0] if taught is None else self._features_of(taught)

    def classify(self, features: Floats) -> Floats:
        learner, samples = self._learner, features
        if self._transformed and hasattr(getattr(learner, "estimator", None), "steps"):
            learner = learner.estimator[-1]
        elif hasattr(self._X, "new_tensor"):
            samples = self._X.new_tensor(features).reshape(-1, *self._X.shape[1:])
        else:
            samples = features.reshape(-1, *np.shape(self._X)[1:])
        predicted = predict(learner, samples, self._options)
        return predicted[1] if predicted else np.zeros((len(features), 2), np.float32)

    def _features_of(self, X: Any) -> Floats:
        return as_features(
            self._learner.transform_without_estimating(X) if self._transformed else X
        )


def _check(probabilities: Array, count: int) -> None:
    if probabilities.ndim != 2 or len(probabilities) != count or not probabilities.size:
        raise LftlError(
            f"predict_proba gave shape {probabilities.shape}, but must give ({count}, classes)."
        )
    if not 0 <= probabilities.min() <= probabilities.max() <= 1.001:
        raise LftlError(
            "predict_proba gave NaN or values outside 0 to 1. If they are logits, end the model "
            "with a softmax."
        )


def _log(probabilities: Array) -> Floats:
    values = probabilities.astype(np.promote_types(probabilities.dtype, np.float32), copy=False)
    if values.min() == 0:
        values = values.clip(min=values.min(where=values > 0, initial=_ZERO))
    return np.log(values).astype(np.float32, copy=False)
