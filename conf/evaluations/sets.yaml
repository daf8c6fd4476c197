# The coverage and size of conformal prediction sets or intervals.
sets:
  _target_: uq_lightning.evaluations.Sets
