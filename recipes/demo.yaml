# A small network on 32-pixel digits, trained from scratch.
base: default
guide: none
backbone: resnet10t
backbone_weights: none
bottleneck: 64
resize: 36
crop: 32
flip: false
source_epochs: 4
source_lr: 0.03
source_backbone_lr_scale: 1
total_budget: 50
depth: backbone
steps: 60
backbone_lr_scale: 1
