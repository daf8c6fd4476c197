# @package _global_
# Keep a trained classifier's weights, and fit its post-hoc steps again: its own, but for the groups that are named.
# Several checkpoints make an ensemble.
defaults:
  - override /predictor: own
  - override /callbacks: []
  - override /data: own

model:
  _target_: uq_lightning.training.Refit
  _partial_: true
  weights: null  # a plain state dict from your own training, in place of a checkpoint; it needs classes.names
  mean: null  # how that training normalised pixels in [0, 1]; null is the usual way for network.name
  std: null
  part: null  # which entry or prefix of that file holds them, such as state_dict_ema
monitor:
  metric: null
split:
  val: 0.99  # of other data: nothing is trained, so nearly all that is not tested on is fitted on
trainer:
  max_steps: 0
