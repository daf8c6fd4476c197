# @package _global_
# Flow matching on MNIST or Fashion-MNIST, on a CPU. Testing takes about half a second an image on one core.
defaults:
  - override /network: flow_unet
  - override /preprocessing: mnist
  - override /data: mnist
  - override /model: flow_matching

batch_size: 32
optimizer:
  lr: 5.0e-3
model:
  likelihood:
    alpha: 1.0e-6
split:
  val: 0.004
trainer:
  max_steps: 7500
  val_check_interval: 0.5
  gradient_clip_val: 1.0
