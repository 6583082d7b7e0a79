# The paper's ablation, step 2: contrast with the previous round.
base: ablation-ease
lam: 0
