# @package _global_
# Keep snapshots of the weights, for predictor=swag.
randomness:
  _target_: uq_lightning.nn.WeightSnapshots
  count: 10
  last: 0.4  # the share of training in which they are taken; keep the learning rate up there, as schedule=level does
monitor:
  metric: null
