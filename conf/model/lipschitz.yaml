# @package _global_
# A classifier whose every prediction comes with a certified radius.
defaults:
  - override /network: lipschitz_conv
  - override /optimizer: adam
  - override /margin: default
  - override /predictor: one_pass
  - override /callbacks: [calibration, radius]
  - override /evaluations: [discrimination, onsets, radius, calibration, referral, sets, examples]

model:
  _target_: uq_lightning.training.ClassifierModule
  _partial_: true
  optimizer: ${optimizer}
  schedule: ${schedule}
  augmentation: ${augmentation}
  label_smoothing: 0.0
  margin: ${margin}
monitor:
  metric: null  # metrics on clean images would pick the least robust weights
