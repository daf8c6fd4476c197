sets:
  _target_: uq_lightning.evaluations.Sets
