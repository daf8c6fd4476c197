# @package _global_
# Of study=heat: smoothing by the gradient penalty alone, on logits, with no noise.
defaults:
  - override /model: heat

name: Gradient penalty alone
model:
  loss:
    fit: logits
    noisy: 0.0
    factor: 2.5
