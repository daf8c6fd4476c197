# @package _global_
# A small classifier on the embedded digits, in well under a minute.
defaults:
  - override /network: small
  - override /preprocessing: digits
  - override /augmentation: digits
  - override /data: digits

batch_size: 64
optimizer:
  lr: 3.0e-3
