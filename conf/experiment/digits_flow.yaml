# @package _global_
# A continuous normalising flow on the embedded digits, trained by likelihood.
defaults:
  - override /network: flow_mlp_wide
  - override /preprocessing: digits
  - override /data: digits
  - override /model: flow

batch_size: 128
optimizer:
  lr: 5.0e-3
trainer:
  max_steps: 800
