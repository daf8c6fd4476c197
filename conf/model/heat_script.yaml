# The loss of the authors' CIFAR-10 script.
defaults: [heat, _self_]
loss:
  fit: logits
  noisy: 0.0
  factor: 2.5
  steps: 5
  projections: 10
