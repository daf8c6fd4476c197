# @package _global_
# A continuous normalising flow on CIFAR-10.
# The recipe of Finlay et al. (2020), for 100 epochs. It needs a GPU; on several, divide the batch size between them.
defaults:
  - override /preprocessing: cifar10
  - override /augmentation: mirror
  - override /schedule: cifar10_flow
  - override /solver: rk4_adjoint
  - override /data: cifar10
  - override /model: flow

batch_size: 200
model:
  kinetic: 0.01
  jacobian: 0.01
  max_gap: null
split:
  val: 0.02
trainer:
  max_steps: 25000
  val_check_interval: 0.02
