# @package _global_
# Smooth the model of experiment=cifar10, which it trains first unless checkpoint=RUN gives one, for three epochs.
defaults:
  - override /network: medium
  - override /preprocessing: cifar10
  - override /augmentation: cifar10
  - override /data: cifar10
  - override /model: heat

sigma: 0.1
radii: [0, 0.1, 0.2]
batch_size: 128
split:
  val: 0.1
teacher:
  max_steps: 7000
  optimizer: {lr: 3.0e-3, weight_decay: 0.05}
trainer:
  max_steps: 1000
  precision: auto
