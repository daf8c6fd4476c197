# @package _global_
# The recipe of Ayhan and Berens (2018) as one CPU core allows: a narrow ResNet50 from scratch, in about six minutes.
defaults:
  - override /network: paper_resnet50_narrow
  - override /preprocessing: fundus_small
  - override /augmentation: fundus_journal
  - override /sampler: balanced_then_stratified
  - override /optimizer: adam
  - override /predictor: fundus_paper
  - override /data: table

classes:
  names: [0, 1, 2, 3, 4]  # named, so that a code for "ungradable" is refused and not taken for a grade
  ordered: true
  onsets: [1, 2]
split:
  val: 0.1
optimizer:
  lr: 0.003
  weight_decay: 1.0e-5
monitor:
  metric: null  # a few hundred validation images would choose by chance
trainer:
  max_steps: 3000
  val_check_interval: 0.2
