# @package _global_
# Regression on the embedded digits' values.
defaults:
  - override /network: small
  - override /preprocessing: digits
  - override /augmentation: digits
  - override /data: digits
  - override /task: regression

batch_size: 64
optimizer:
  lr: 3.0e-3
trainer:
  max_steps: 1000
  gradient_clip_val: 1.0
