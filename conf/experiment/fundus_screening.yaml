# @package _global_
# Fundus photographs with grades 0 to 4: for each patient, is there diabetic retinopathy of grade 2 or worse?
defaults:
  - override /network: fundus_backbone
  - override /preprocessing: fundus_disc
  - override /augmentation: fundus_disc
  - override /referral: none
  - override /familiarity: distance
  - override /screening: sensitivity
  - override /evaluations: [discrimination, onsets, calibration, referral, sets, few_examples]
  - override /data: table
  - override /model: probe

split:
  folds: 5
classes:
  names: [0, 1, 2, 3, 4]  # named, so that a code for "ungradable" is refused and not taken for a grade
  ordered: true
  onsets: [1, 2]
  titles: [none, mild, moderate, severe, proliferative]
screening:
  onset: 2
