# @package _global_
# Of study=heat: adversarial training (Madry et al. 2018).
defaults:
  - override /perturbation: adversarial
  - override /model: classifier

name: Adversarially trained
perturbation:
  radius: ${study.radius}
