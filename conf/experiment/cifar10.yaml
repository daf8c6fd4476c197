# @package _global_
# A small network on CIFAR-10, for 20 epochs.
defaults:
  - override /network: medium
  - override /preprocessing: cifar10
  - override /augmentation: cifar10
  - override /corruptions: standard
  - override /data: cifar10

batch_size: 128
split:
  val: 0.1
optimizer:
  lr: 3.0e-3
  weight_decay: 0.05
trainer:
  max_steps: 7000
  precision: auto
