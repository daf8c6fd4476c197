# The time that a prediction takes.
timing:
  _target_: uq_lightning.evaluations.Timing
  max_images: 256
  repeats: 3
