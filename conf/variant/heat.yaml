# @package _global_
# Of study=heat: the default smoothing, in which the student sees noise.
defaults:
  - override /model: heat

name: Heat-smoothed
