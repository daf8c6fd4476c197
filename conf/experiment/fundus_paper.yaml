# @package _global_
# The recipe of Ayhan and Berens (2018), for the Kaggle diabetic retinopathy data. It needs a GPU and days.
defaults:
  - override /network: paper_resnet50
  - override /preprocessing: fundus_paper
  - override /augmentation: fundus_paper
  - override /sampler: balanced_then_stratified
  - override /optimizer: adam
  - override /schedule: step_decay
  - override /monitor: auc_onset1
  - override /predictor: fundus_paper
  - override /data: table

classes:
  names: [0, 1, 2, 3, 4]  # named, so that a code for "ungradable" is refused and not taken for a grade
  ordered: true
  onsets: [1, 2]
optimizer:
  lr: 0.005
  weight_decay: 1.0e-5
trainer:
  max_steps: 1000000
  val_check_interval: 0.01
  log_every_n_steps: 100
