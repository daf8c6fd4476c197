# @package _global_
# A few thousand fundus photographs with grades 0 to 4: finetune a pretrained ResNet50 with BatchRenorm.
defaults:
  - override /network: resnet50
  - override /preprocessing: fundus
  - override /augmentation: fundus
  - override /monitor: accuracy
  - override /predictor: fundus
  - override /data: table

batch_size: 16
classes:
  names: [0, 1, 2, 3, 4]  # named, so that a code for "ungradable" is refused and not taken for a grade
  ordered: true
  onsets: [1, 2]
optimizer:
  lr: 5.0e-4
trainer:
  max_steps: 500  # about an hour of training on two slow cores; raise it on faster hardware
  val_check_interval: 0.2
  precision: auto
