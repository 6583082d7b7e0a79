# CAS and VPA with coverage, propagation and a guide. docs/method.md explains each part.
base: short
strategy: coverage
guide: vit_small_patch14_dinov2.lvd142m
depth: auto
schedule: auto
distortion: 1
pseudo_labels: propagation
smoothing: 0.1
head_epochs: 2
warm_up_epochs: 3
held: 0.05
