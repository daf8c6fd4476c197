# @package _global_
# Keep a trained classifier's weights, and fit its post-hoc steps again. Several checkpoints make an ensemble.
defaults:
  - override /predictor: own
  - override /callbacks: []
  - override /data: own

model:
  _target_: uq_lightning.training.RefitModule
  _partial_: true
monitor:
  metric: null
split:
  val: 0.99  # of other data: nothing is trained, so nearly all that is not tested on is fitted on
trainer:
  max_steps: 0
