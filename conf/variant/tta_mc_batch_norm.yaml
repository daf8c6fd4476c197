# @package _global_
# Of study=tta: Monte Carlo batch normalisation (Teye et al. 2018).
defaults:
  - override /predictor: batch_norm

name: MC BatchNorm
network:
  batch_renorm: false
