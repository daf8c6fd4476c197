# @package _global_
# SmoothAdv: adversarial training of the smoothed classifier (Salman et al. 2019).
perturbation:
  _target_: uq_lightning.smoothing.SmoothAdv
  sigma: ${sigma}
  radius: 0.5
  steps: 2
  draws: 1
  warmup: 0.1
monitor:
  metric: null  # metrics on clean images would pick the least robust weights
