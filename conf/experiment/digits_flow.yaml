# @package _global_
# A continuous normalising flow on the embedded digits, trained by likelihood.
defaults:
  - override /network: flow_mlp_wide
  - override /preprocessing: digits
  - override /data: digits
  - override /model: flow

batch_size: 64
model:
  kinetic: 0.6
  jacobian: 0.3
optimizer:
  lr: 3.0e-3
trainer:
  max_steps: 900
  val_check_interval: 0.2
