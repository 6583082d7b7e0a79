"""All of LFTL in modAL, on class folders whose names play the labeller.

lftl demo --out demo
python examples/full_loop.py demo/ckpt_r0 demo/handwritten ckpt_modal
"""

import sys
from pathlib import Path

import numpy as np
from modAL.models import ActiveLearner

from lftl.modal import ContrastiveSampling, VPAClassifier

checkpoint, folder, out = sys.argv[1:]
pool = np.array([str(path) for path in Path(folder).glob("*/*")])
answers = np.array([Path(path).parent.name for path in pool])
learner = ActiveLearner(
    VPAClassifier(checkpoint, pool=folder), query_strategy=ContrastiveSampling()
)

for _ in range(3):
    indices, rows = learner.query(pool, n_instances=10)
    learner.teach(rows, answers[indices])
    pool, answers = np.delete(pool, indices), np.delete(answers, indices)
    print(f"{len(learner.y_training)} labels: {learner.score(pool, answers):.1%} on the rest")

learner.estimator.save(out)
