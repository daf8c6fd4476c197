# Samples of a flow, for the report.
samples:
  _target_: uq_lightning.evaluations.Samples
  count: 32
  temperature: 1.0
