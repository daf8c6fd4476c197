# For grades: the AUC, sensitivity and specificity for "grade k or worse".
onsets:
  _target_: uq_lightning.evaluations.Onsets
