# @package _global_
# A continuous normalising flow, trained by maximum likelihood (FFJORD, regularised).
defaults:
  - override /network: ${if_points:${data},flow_mlp,flow_multiscale}
  - override /preprocessing: ${if_points:${data},vectors,thumbnail}
  - override /augmentation: none
  - override /optimizer: adam
  - override /solver: rk4_one_step
  - override /predictor: one_pass
  - override /calibration: novelty
  - override /referral: false_alarms
  - override /familiarity: none
  - override /callbacks: [samples]
  - override /evaluations: [density, samples]

model:
  _target_: uq_lightning.training.FlowModule
  _partial_: true
  optimizer: ${optimizer}
  schedule: ${schedule}
  augmentation: ${augmentation}
  solver: ${solver}
  kinetic: 0.1  # both penalties at zero is FFJORD
  jacobian: 0.1
  max_gap: 0.05  # halve a fixed step once that changes bits/dim by more than this; null never does
  divergence: hutchinson  # or exact, at one backward pass for each dimension
  # What is reported, as opposed to what is trained on.
  likelihood:
    _target_: uq_lightning.training.flow.Likelihood
    levels: null  # of grey; null is the data's own, and 32 is 5 bits
    alpha: 0.05  # of the logit transform
    divergence: auto  # hutchinson or exact; auto is exact for vectors of up to 64 numbers, and if training is
    solver:
      _target_: uq_lightning.flows.Solver
      method: dopri5
      tolerance: 1.0e-5
      max_steps: 1000
monitor:
  metric: val/bits_per_dim
