# @package _global_
# Of study=shift: one temperature, fitted on clean images.
defaults:
  - override /calibration: temperature

name: Temperature
