# @package _global_
# A U-Net flow on the embedded digits, trained by flow matching.
defaults:
  - override /network: flow_unet_small
  - override /preprocessing: digits
  - override /data: digits
  - override /model: flow_matching

batch_size: 32
optimizer:
  lr: 5.0e-3
model:
  likelihood:
    alpha: 1.0e-3
trainer:
  max_steps: 3000
  val_check_interval: 0.5
