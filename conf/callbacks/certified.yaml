# During validation, log the certified accuracy of randomised smoothing.
certified:
  _target_: uq_lightning.callbacks.Evaluate
  every_n_validations: 5
  max_images: 100
  evaluations:
    - _target_: uq_lightning.evaluations.CertifiedAccuracy
      sigma: ${sigma}
      radii: ${radii}
      draws: 1000
      alpha: 0.001
      staged: true
      top: 1
