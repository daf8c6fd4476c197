# @package _global_
# Polyps in endoscopy frames: a head on a frozen DINOv2's patches, with outer masks that miss at most 10%.
defaults:
  - override /network: patch_backbone
  - override /preprocessing: endoscopy
  - override /sets: masks
  - override /evaluations: [discrimination, calibration, referral, sets, few_examples]
  - override /data: table
  - override /model: probe
  - override /task: segmentation

task:
  names: [background, polyp]
  dice_weight: 2.0
monitor:
  metric: null  # the last weights: a few validation images choose among the steps by chance
optimizer:
  lr: 2.0e-3
  weight_decay: 0.05
trainer:
  max_steps: 1000
  val_check_interval: 0.5
  precision: auto
