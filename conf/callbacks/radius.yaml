# During validation, log a Lipschitz network's certified accuracy.
certified:
  _target_: uq_lightning.callbacks.CertifiedAccuracy
  radii: ${radii}
