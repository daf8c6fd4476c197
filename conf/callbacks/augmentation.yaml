# During validation, log metrics under test-time augmentation, as val/tta_*.
augmentation:
  _target_: uq_lightning.callbacks.TestTimeAugmentation
  augment: ${augmentation}
  draws: 16
  uncertainty: margin
  sequence: sobol
  pooling: median
  prefix: tta_
  every_n_validations: 5
  max_images: 128
