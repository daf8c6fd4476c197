# Out-of-distribution detection: how well each uncertainty score tells a folder from the test images.
unfamiliar:
  _target_: uq_lightning.evaluations.Unfamiliar
  images: ???  # a folder
  max_images: 5000  # of these, and of the test images
