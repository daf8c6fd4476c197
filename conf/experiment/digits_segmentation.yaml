# @package _global_
# Masks of the embedded digits' ink, with outer masks, in under a minute.
defaults:
  - override /network: small
  - override /preprocessing: digit_scenes
  - override /augmentation: gentle
  - override /sets: masks
  - override /data: digit_scenes
  - override /task: segmentation

batch_size: 16
optimizer:
  lr: 1.0e-2
trainer:
  max_steps: 500
