# The loss as Oberman's talk writes it. Its penalty swamps the fit, and accuracy collapses.
defaults: [heat, _self_]
loss:
  fit: probabilities
  noisy: 0.0
  factor: 0.5
