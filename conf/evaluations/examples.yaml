examples:
  _target_: uq_lightning.evaluations.Examples
  count: 8
