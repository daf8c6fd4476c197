# During validation, log the certified top-5 accuracy of randomised smoothing.
certified:
  _target_: uq_lightning.callbacks.Evaluate
  every_n_validations: 5
  max_images: 100
  evaluations:
    - _target_: uq_lightning.evaluations.CertifiedAccuracy
      sigma: ${sigma}
      radii: ${radii}
      draws: 1000
      top: 5
