# @package _global_
# A classifier whose every prediction comes with a certified radius.
defaults:
  - override /network: lipschitz_conv
  - override /optimizer: adam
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
  margin:
    _target_: uq_lightning.smoothing.MarginLoss
    radius: 0.5  # that is trained for; a larger one trades accuracy for robustness
    sharpness: 4.0
monitor:
  metric: null  # figures on clean images would pick the least robust weights
