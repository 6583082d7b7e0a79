"""CAS in a modAL loop around a scikit-learn model: only `query_strategy` changes."""

import numpy as np
from modAL.models import ActiveLearner
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from lftl.modal import ContrastiveSampling

X, y = load_digits(return_X_y=True)
pool, test, answers, test_answers = train_test_split(X / 16, y, random_state=0)
learner = ActiveLearner(LogisticRegression(max_iter=500), query_strategy=ContrastiveSampling())

for _ in range(6):
    indices, rows = learner.query(pool, n_instances=15)
    learner.teach(rows, answers[indices])
    pool, answers = np.delete(pool, indices, axis=0), np.delete(answers, indices)
    print(f"{len(learner.y_training)} labels: {learner.score(test, test_answers):.1%}")
