# @package _global_
# Adversarial training with PGD in ℓ₂ (Madry et al. 2018).
perturbation:
  _target_: uq_lightning.smoothing.Adversarial
  radius: 0.5
  steps: 7
  warmup: 0.1
monitor:
  metric: null  # metrics on clean images would pick the least robust weights
