# @package _global_
# Of study=shift: the talk's table for each severity, chosen by many images.
defaults:
  - override /calibration: shift_many

name: Tables, many images
