# @package _global_
# Smooth the model of experiment=cifar10, given as checkpoint=RUN/model.pt, for three epochs.
defaults:
  - override /network: medium
  - override /preprocessing: centre_square
  - override /augmentation: cifar10
  - override /data: cifar10
  - override /model: heat

sigma: 0.1
radii: [0, 0.1, 0.2]
batch_size: 128
split:
  val: 0.1
trainer:
  max_steps: 1000
  precision: auto
