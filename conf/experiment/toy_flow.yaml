# @package _global_
# A continuous normalising flow on 2-D points.
defaults:
  - override /network: flow_mlp
  - override /preprocessing: vectors
  - override /data: toy
  - override /model: flow

batch_size: 256
model:
  divergence: exact
  likelihood:
    divergence: exact
optimizer:
  lr: 1.0e-2
trainer:
  max_steps: 1000
  val_check_interval: 0.2
