# During validation, draw samples from a flow.
samples:
  _target_: uq_lightning.callbacks.Evaluate
  every_n_validations: 1
  evaluations:
    - _target_: uq_lightning.evaluations.Samples
      count: 32
