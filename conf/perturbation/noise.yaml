# @package _global_
perturbation:
  _target_: uq_lightning.smoothing.Noise
  sigma: ${sigma}
monitor:
  metric: null  # figures on clean images would pick the least robust weights
