# SF(DA)², with cross-entropy on the images that CAS picks.
base: short
objective: sfda2
beta_vpa: 0
beta_ent: 0
