examples:
  _target_: uq_lightning.evaluations.Examples
  count: 8
  maps: true  # beside each, the regions that drove its score
