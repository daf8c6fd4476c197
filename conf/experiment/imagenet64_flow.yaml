# @package _global_
# A continuous normalising flow on ImageNet at 64 pixels.
# The recipe of Finlay et al. (2020), for 30 epochs. It needs a GPU; on several, divide the batch size between them.
defaults:
  - override /preprocessing: imagenet64
  - override /schedule: imagenet64_flow
  - override /solver: rk4_adjoint
  - override /data: unlabelled
  - override /model: flow

batch_size: 200
cache: null
model:
  kinetic: 0.01
  jacobian: 0.01
  max_gap: null
split:
  test: 0.01
  val: 0.002
trainer:
  max_steps: 190000
  val_check_interval: 0.02
