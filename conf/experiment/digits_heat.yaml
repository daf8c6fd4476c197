# @package _global_
# Smooth the model of experiment=digits, which it trains first unless checkpoint=RUN gives one.
defaults:
  - override /network: small
  - override /preprocessing: digits
  - override /augmentation: digits
  - override /data: digits
  - override /model: heat

sigma: 0.25
radii: [0, 0.25, 0.5]
batch_size: 64
teacher:
  optimizer: {lr: 3.0e-3}
trainer:
  max_steps: 300
