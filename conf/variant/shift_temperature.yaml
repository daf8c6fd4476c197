# @package _global_
# Of study=shift: a temperature that rises with the shift.
defaults:
  - override /calibration: shift_temperature

name: Shift temperature
