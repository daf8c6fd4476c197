# During validation, log the certified accuracy of randomised smoothing.
certified:
  _target_: uq_lightning.callbacks.CertifiedAccuracy
  sigma: ${sigma}
  radii: ${radii}
  skip_unreachable: true  # the radii are also the test's, which has more draws
  draws: 1000
  alpha: 0.001
  staged: true
  top: 1
  every_n_validations: 5
  max_images: 100
