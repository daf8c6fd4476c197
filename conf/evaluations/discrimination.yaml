# Accuracy and AUC, overall and by class; for regression, the errors.
discrimination:
  _target_: uq_lightning.evaluations.Discrimination
  max_classes: 20  # with more, the metrics by class are left out
