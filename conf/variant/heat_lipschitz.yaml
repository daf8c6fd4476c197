# @package _global_
# Of study=heat: a Lipschitz student, which certifies its own one pass.
defaults:
  - override /model: heat_lipschitz

name: Lipschitz student
model:
  student: ${study.student}
  augmentation: null  # such a network underfits as it is; its teacher keeps the augmentation
margin:
  radius: ${study.radius}
