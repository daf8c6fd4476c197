# A flow's bits per dimension.
density:
  _target_: uq_lightning.evaluations.Density
