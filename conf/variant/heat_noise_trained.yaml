# @package _global_
# Of study=heat: training under noise (Cohen et al. 2019), which predicts through draws.
defaults:
  - override /perturbation: noise
  - override /predictor: noise
  - override /model: classifier

name: Noise-trained
predictor:
  draws: 16
