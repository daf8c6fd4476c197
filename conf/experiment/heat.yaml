# @package _global_
# Smooth your own model: give checkpoint=, its data, sigma= and an augmentation that suits the images.
defaults:
  - override /predictor: one_pass
  - override /callbacks: [calibration, certified]
  - override /evaluations: [discrimination, onsets, certified, attacks, calibration, referral, examples]
  - override /model: heat
