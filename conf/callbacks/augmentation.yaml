# During validation, log metrics under test-time augmentation, as val/tta_*.
augmentation:
  _target_: uq_lightning.callbacks.Evaluate
  prefix: tta_
  every_n_validations: 5
  max_images: 128
  predictor:
    _target_: uq_lightning.predictors.TestTimeAugmentation
    _partial_: true
    augment: ${augmentation}
    draws: 16
    uncertainty: iqr
  evaluations:
    - _target_: uq_lightning.evaluations.Discrimination
      max_classes: 0
    - _target_: uq_lightning.evaluations.Onsets
    - _target_: uq_lightning.evaluations.Referral
