# During validation, log the ECE, the Brier score, the reliability diagram and the onsets' metrics.
calibration:
  _target_: uq_lightning.callbacks.Calibration
  every_n_validations: 1
  max_images: null
