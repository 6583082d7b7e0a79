"""A ContrastiveSampling query beside modAL's margin_sampling, on small neural networks."""

import statistics
import time
import warnings

import numpy as np
from modAL.models import ActiveLearner
from modAL.uncertainty import margin_sampling
from sklearn.datasets import make_classification
from sklearn.neural_network import MLPClassifier

from lftl.modal import ContrastiveSampling

# Pool size, features, hidden units, classes and type. (100,) is scikit-learn's default network.
CASES = [
    (100_000, 64, (100,), 10, np.float64),
    (100_000, 64, (100,), 10, np.float32),
    (100_000, 20, (32,), 5, np.float64),
    (100_000, 784, (128, 64), 10, np.float32),
    (100_000, 128, (100,), 65, np.float32),
    (2_000, 64, (100,), 10, np.float64),
]
ROUNDS, BATCH = 11, 50


def median_query_seconds(size, features, hidden, classes, dtype):
    """Both strategies query one model each round, so CAS always has a previous model to join."""
    X, y = make_classification(
        size + 500, features, n_informative=15, n_classes=classes, random_state=0
    )
    X = X.astype(dtype)
    model = MLPClassifier(hidden, max_iter=20, random_state=0)
    learner = ActiveLearner(model, X_training=X[:500], y_training=y[:500])
    X, y = X[500:], y[500:]
    seconds = {margin_sampling: [], ContrastiveSampling(): []}
    for number in range(ROUNDS + 1):
        for strategy in list(seconds)[:: 1 if number % 2 else -1]:
            learner.query_strategy, started = strategy, time.perf_counter()
            indices, rows = learner.query(X, n_instances=BATCH)
            seconds[strategy].append(time.perf_counter() - started)
        learner.teach(rows, y[indices])
        X, y = np.delete(X, indices, axis=0), np.delete(y, indices)
    return [statistics.median(times[1:]) for times in seconds.values()]


def rows():
    warnings.simplefilter("ignore")  # the short training does not converge
    results = []
    for case in CASES:
        size, features, hidden, classes, dtype = case
        theirs, ours = median_query_seconds(*case)
        layers = "-".join(map(str, (features, *hidden, classes)))
        times = f"{1000 * theirs:.1f} ms", f"{1000 * ours:.1f} ms"
        results.append([f"{size:,}", layers, dtype.__name__, *times, f"{ours / theirs:.2f}"])
    return results
