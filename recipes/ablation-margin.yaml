# The paper's ablation, step 1: margin sampling and cross-entropy.
base: ablation-contrast
alpha: 0
