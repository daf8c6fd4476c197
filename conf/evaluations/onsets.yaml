onsets:
  _target_: uq_lightning.evaluations.Onsets
