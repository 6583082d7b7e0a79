# The paper's CAS and VPA on a short step budget.
base: office31
source_epochs: 5
total_budget: 5%
rounds: 5
renormalise: true
frozen: 0.5
schedule: steps
steps: 20
epochs: 2
batch_size: 32
labelled_batch_size: 16
joint_batches: true
