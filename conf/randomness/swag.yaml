# @package _global_
# Keep snapshots of the weights, for predictor=swag.
defaults:
  - override /schedule: level  # as the learning rate falls to 0, the snapshots hardly differ

randomness:
  _target_: uq_lightning.nn.WeightSnapshots
  count: 10
  last: 0.4  # the share of training in which they are taken
monitor:
  metric: null
