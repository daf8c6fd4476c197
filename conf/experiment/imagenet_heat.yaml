# @package _global_
# Smooth a pretrained ResNet50 for one epoch of ImageNet on one GPU.
# data.images holds train/ and val/, with class folders named by WordNet id.
defaults:
  - override /network: resnet50
  - override /preprocessing: imagenet
  - override /augmentation: photographs
  - override /callbacks: [calibration, certified_top5]
  - override /evaluations: [discrimination, certified_top5, attacks, calibration, referral, sets, examples]
  - override /data: folder
  - override /model: heat

sigma: 0.25
radii: [0, 0.125, 0.25]
batch_size: 64
cache: null  # it would hold 190 GB
split:
  test_from: val  # the pretrained network has seen all of train/
  test: 0.8
optimizer:
  lr: 1.0e-4
trainer:
  max_steps: 20000
  precision: auto
