# The paper's setting for VisDA-C. For its 5% result, set total_budget to 5%.
base: office31
backbone: resnet101.tv_in1k
source_epochs: 10
source_lr: 0.001
total_budget: 1%
kappa: 500
schedule: sample
epochs: 10
lr: 0.001
beta_vpa: 10
