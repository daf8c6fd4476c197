# Calibration: ECE, NLL, the Brier score and the reliability diagram.
calibration:
  _target_: uq_lightning.evaluations.Calibration
  bins: 15
  binning: width  # or mass
