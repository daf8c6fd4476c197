# @package _global_
# The model of checkpoint= teaches a Lipschitz student, which the network group describes. No label is read.
defaults:
  - override /network: lipschitz_conv
  - override /optimizer: adam
  - override /margin: default
  - override /predictor: one_pass
  - override /callbacks: [calibration, radius]
  - override /evaluations: [discrimination, onsets, radius, calibration, referral, sets, examples]

model:
  _target_: uq_lightning.training.HeatModule
  _partial_: true
  optimizer: ${optimizer}
  schedule: ${schedule}
  augmentation: ${augmentation}
  student: ${network}
  loss: ${margin}
monitor:
  metric: null  # metrics on clean images would pick the least robust weights
