"""The modAL plugin: query strategies, and an estimator that adapts with VPA.

    learner = ActiveLearner(VPAClassifier("ckpt_r0", pool="new/"), ContrastiveSampling())
    indices, rows = learner.query(pool, n_instances=50)

Importing this loads neither torch nor modAL.
"""

import warnings

from lftl.modal.classifier import VPAClassifier
from lftl.modal.strategy import ContrastiveSampling, Sampling

# modAL passes scikit-learn an old argument in every `teach`, which users can do nothing about.
warnings.filterwarnings("ignore", "'force_all_finite' was renamed", FutureWarning)

__all__ = ["ContrastiveSampling", "Sampling", "VPAClassifier"]
