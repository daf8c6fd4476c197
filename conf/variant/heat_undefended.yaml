# @package _global_
# Of study=heat: the plain classifier, which is also what teaches the students.
defaults:
  - override /perturbation: none
  - override /model: classifier

name: Undefended
