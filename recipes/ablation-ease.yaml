# The paper's ablation, step 3: class ease, so all of CAS, still with cross-entropy alone.
base: short
beta_vpa: 0
beta_ent: 0
