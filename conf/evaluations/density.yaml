density:
  _target_: uq_lightning.evaluations.Density
