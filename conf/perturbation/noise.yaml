# @package _global_
# Train under Gaussian noise, for randomised smoothing (Cohen et al. 2019).
perturbation:
  _target_: uq_lightning.smoothing.Noise
  sigma: ${sigma}
monitor:
  metric: null  # metrics on clean images would pick the least robust weights
