# @package _global_
# A Lipschitz network on CIFAR-10, certified at 36/255, in about half an hour of one CPU core.
defaults:
  - override /network: lipschitz_conv_wide
  - override /preprocessing: cifar10
  - override /augmentation: cifar10
  - override /data: cifar10
  - override /model: lipschitz

radii: [0, 0.1412, 0.2824]
batch_size: 256
split:
  val: 0.04
margin:
  radius: 0.2
optimizer:
  lr: 3.0e-3
trainer:
  max_steps: 4000
