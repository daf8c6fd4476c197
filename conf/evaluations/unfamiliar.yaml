unfamiliar:
  _target_: uq_lightning.evaluations.Unfamiliar
  images: ???  # a folder
  max_images: 5000  # of these, and of the test images
