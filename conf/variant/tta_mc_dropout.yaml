# @package _global_
# Of study=tta: Monte Carlo dropout, as in Leibig et al. (2017).
defaults:
  - override /randomness: dropout
  - override /predictor: dropout

name: MC dropout
network:
  batch_renorm: true
