# @package _global_
# CamVid's road scenes in SegNet's 11 classes: a head on a frozen DINOv2's patches.
defaults:
  - override /network: patch_backbone
  - override /preprocessing: road
  - override /augmentation: mirror
  - override /evaluations: [discrimination, calibration, referral, sets, few_examples]
  - override /data: camvid
  - override /model: probe
  - override /task: segmentation

task:
  names: [sky, building, pole, road, pavement, tree, sign, fence, car, pedestrian, bicyclist]
  ignore: 11
monitor:
  metric: null  # the last weights
optimizer:
  lr: 2.0e-3
  weight_decay: 0.05
trainer:
  max_steps: 1000
  val_check_interval: 0.5
  precision: auto
