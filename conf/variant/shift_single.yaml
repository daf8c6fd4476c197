# @package _global_
# Of study=shift: the talk's table for a single image.
defaults:
  - override /calibration: shift_single

name: Table, single image
