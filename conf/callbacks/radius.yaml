certified:
  _target_: uq_lightning.callbacks.CertifiedAccuracy
  radii: ${radii}
