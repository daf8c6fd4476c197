# @package _global_
# Multi-label classification: whether each of the embedded digits is even, is large, and has a loop.
defaults:
  - override /network: small
  - override /preprocessing: digits
  - override /augmentation: digits
  - override /sets: findings
  - override /data: digit_findings
  - override /task: multilabel

batch_size: 64
optimizer:
  lr: 3.0e-3
