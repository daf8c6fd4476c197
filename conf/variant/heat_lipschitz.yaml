# @package _global_
# Of study=heat: a Lipschitz student, which certifies its own one pass.
defaults:
  - override /model: heat_lipschitz

name: Lipschitz student
model:
  student: ${study.student}
margin:
  radius: ${study.radius}
