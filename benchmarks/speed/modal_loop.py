"""The two rounds of the benchmark's `lftl run`, through modAL."""

import sys
from pathlib import Path

import numpy as np
from modAL.models import ActiveLearner

from lftl.modal import Sampling, VPAClassifier

checkpoint, pool, batch, device = sys.argv[1:]
paths = np.array([str(path) for path in Path(pool).glob("*/*")])
model = VPAClassifier(checkpoint, pool, settings={"depth": "head"}, device=device)
learner = ActiveLearner(model, Sampling("coverage"))
for _ in range(2):
    indices, rows = learner.query(paths, n_instances=int(batch))
    learner.teach(rows, np.array([Path(row).parent.name for row in rows]))
    paths = np.delete(paths, indices)
