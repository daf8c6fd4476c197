# @package _global_
# The recipe of Ayhan and Berens (2018) as two CPU cores allow: a narrow ResNet50 from scratch, on a few thousand photographs.
defaults:
  - override /network: paper_resnet50
  - override /preprocessing: fundus
  - override /augmentation: fundus_journal
  - override /sampler: balanced_then_stratified
  - override /optimizer: adam
  - override /monitor: auc_onset1
  - override /predictor: fundus_paper
  - override /data: table

classes:
  names: [0, 1, 2, 3, 4]  # named, so that a code for "ungradable" is refused and not taken for a grade
  ordered: true
  onsets: [1, 2]
optimizer:
  lr: 0.001
  weight_decay: 1.0e-5
trainer:
  max_steps: 3000
