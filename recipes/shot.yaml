# SHOT's adaptation, with cross-entropy on the images that CAS picks.
base: short
freeze_classifier: true
beta_vpa: 0
beta_ent: 1
entropy: diverse
pseudo_labels: centroids
beta_pseudo: 0.3
