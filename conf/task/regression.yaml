# @package _global_
# A number for each image, with its variance and an interval; or several, as with data.label_column=[angle,throttle].
defaults:
  - override /calibration: variance
  - override /sets: intervals

task:
  _target_: uq_lightning.tasks.Regression
  decimal: null  # the label file's decimal mark, where 1,234 could be read in both ways
