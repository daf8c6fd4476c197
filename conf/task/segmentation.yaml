# @package _global_
# A class for each pixel, from a `mask` column, data.masks=FOLDER or COCO's JSON.
defaults:
  - override /predictor: one_pass
  - override /callbacks: [calibration]
  - override /optimizer: adamw
  - override /monitor: dice

task:
  _target_: uq_lightning.tasks.Segmentation
  names: []  # of the classes; empty is those of data.class_table, or else their values
  ignore: null  # the value of pixels that have no label, such as 255; or a list, or names in the class table
  values: []  # each class's value in the masks; empty is those of the data
  smeared: null  # take the class with the nearest value, for blurred edges; null does so for JPEG, and for blurred white
  dice_weight: 1.0  # of the soft Dice loss, beside the cross-entropy
  bins: 15  # for the calibration errors
batch_size: 8
trainer:
  max_steps: 1000
