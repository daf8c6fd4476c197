# @package _global_
# Of study=shift: the network's own probabilities.
defaults:
  - override /calibration: none

name: Uncalibrated
