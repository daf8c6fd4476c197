# @package _global_
# A Lipschitz network on MNIST or Fashion-MNIST.
# With model=heat_lipschitz and a checkpoint, the same network learns without labels.
defaults:
  - override /network: lipschitz_conv
  - override /preprocessing: mnist
  - override /augmentation: none
  - override /data: mnist
  - override /model: lipschitz

radii: [0, 0.125, 0.25, 0.375, 0.5]
batch_size: 256
split:
  val: 0.04
margin:
  radius: 0.35
optimizer:
  lr: 3.0e-3
trainer:
  max_steps: 5000
  val_check_interval: 0.5
