# @package _global_
defaults:
  - override /network: flow_residual
  - override /preprocessing: digits
  - override /data: digits
  - override /model: flow_matching

batch_size: 128
optimizer:
  lr: 3.0e-3
trainer:
  max_steps: 4000
  val_check_interval: 0.2
