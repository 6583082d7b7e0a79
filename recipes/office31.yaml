# The paper's setting for Office-31. Where the paper and the authors' code differ, see docs/recipes.md.
base: none
backbone: resnet50.tv_in1k
source_epochs: 20
total_budget: 10%
rounds: 10
strategy: cas
alpha: 0.03
lam: 0.1
kappa: 100
cas_space: log
schedule: pool
epochs: 15
lr: 0.01
beta_vpa: 1
beta_ent: 0.9
entropy: diverse
