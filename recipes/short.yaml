# The paper's CAS and VPA on a short step budget.
base: office31
source_epochs: 5
total_budget: 5%
rounds: 5
renormalise: true
schedule: steps
steps: 32
epochs: 1
batch_size: 16
labelled_batch_size: 8
joint_batches: true
backbone_lr_scale: 0.2
# A round this short would end on a Mixup pass, with batch norm fitted to a few blended images.
mixup_alpha: 0
