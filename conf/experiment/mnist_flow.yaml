# @package _global_
# A continuous normalising flow on MNIST or Fashion-MNIST.
# The recipe of Finlay et al. (2020), for 100 epochs. It needs a GPU; on several, divide the batch size between them.
defaults:
  - override /preprocessing: mnist
  - override /schedule: mnist_flow
  - override /solver: rk4_adjoint
  - override /data: mnist
  - override /model: flow

batch_size: 200
model:
  kinetic: 0.01
  jacobian: 0.01
  max_gap: null
  likelihood:
    alpha: 1.0e-6
split:
  val: 0.02
trainer:
  max_steps: 30000
  val_check_interval: 0.02
