"""What a user could do instead. Each gives a list of entries, like a run of lftl."""

import numpy as np
from modAL.models import ActiveLearner
from modAL.uncertainty import margin_sampling
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from benchmarks.shifts import plain_torch
from benchmarks.shifts.suite import FIVE_ROUNDS
from benchmarks.shifts.tasks import shuffled
from lftl.config.recipe_files import load_recipe
from lftl.data.pool import open_pool
from lftl.loop.guide_outputs import guide_features


def fine_tuning(suite, task, seed):
    """The source model, fine-tuned on 50 random labels."""
    model = plain_torch.pretrained(plain_torch.RESNET, len(task.classes))
    model.load_state_dict(suite.source_weights(task))
    model = plain_torch.fine_tune(model, task, shuffled(task.pool, seed)[:50], seed)
    return [{"labels": 50, **suite.accuracies(suite.imported(task, model.state_dict()), task)}]


def linear_probe(suite, task, seed):
    """The guide's features with logistic regression, and modAL's margin sampling after round 1."""
    (X, y), (unseen, truth) = (_features(suite, task, part) for part in ("pool", "unseen"))
    scaler = StandardScaler().fit(X)
    X, unseen = scaler.transform(X), scaler.transform(unseen)
    learner = ActiveLearner(LogisticRegression(max_iter=300), margin_sampling)
    left, entries = np.random.default_rng(seed).permutation(len(y)), []
    for size in FIVE_ROUNDS:
        picks = learner.query(X[left], n_instances=size)[0] if entries else range(size)
        learner.teach(X[left[picks]], y[left[picks]])
        left = np.delete(left, picks)
        entries.append({"labels": len(y) - len(left), "unseen": 100 * learner.score(unseen, truth)})
    return entries


def _features(suite, task, part):
    pool, labels = open_pool(suite.listed(task, part)), dict(getattr(task, part))
    features = guide_features(pool, load_recipe("default"), "auto")
    return features, np.array([labels[pool.root / image] for image in pool.ids])
