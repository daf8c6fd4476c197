# The loss of the authors' ImageNet script, in units of pixels in [0, 1].
defaults: [heat, _self_]
loss:
  fit: probabilities
  noisy: 0.5
  rising: true
  # They weigh by 1/2 the sum of 6 projections of variance 1/1000, on pixels that are divided by about 0.226.
  factor: 1.5e-4  # 1/2 × 6/1000 × 0.226²; the 1000 is their number of classes
  steps: 5
  projections: 6
  delta: 2.3e-3  # 0.01 × 0.226
