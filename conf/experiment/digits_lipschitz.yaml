# @package _global_
# A Lipschitz network on the embedded digits.
defaults:
  - override /network: lipschitz_dense
  - override /preprocessing: digits
  - override /augmentation: none
  - override /data: digits
  - override /model: lipschitz

radii: [0, 0.25, 0.5]
batch_size: 128
margin:
  radius: 0.6
  sharpness: 4.0
optimizer:
  lr: 5.0e-3
trainer:
  max_steps: 1600
  val_check_interval: 0.25
