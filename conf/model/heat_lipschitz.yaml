# @package _global_
# A trained classifier teaches a Lipschitz student, which the network group describes. No label is read.
# The teacher is checkpoint=, or model.weights with its own network, such as network@teacher.network=module.
defaults:
  - /network@teacher.network: null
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
  weights: null  # the teacher's plain state dict, from your own training; it needs classes.names
  mean: null  # these three describe that file, as for model=refit
  std: null
  part: null
monitor:
  metric: null  # metrics on clean images would pick the least robust weights
