# @package _global_
# Smooth the model of experiment=digits, given as checkpoint=RUN/model.pt.
defaults:
  - override /network: small
  - override /preprocessing: centre_square
  - override /augmentation: digits
  - override /data: digits
  - override /model: heat

sigma: 0.25
radii: [0, 0.25, 0.5]
batch_size: 64
trainer:
  max_steps: 300
