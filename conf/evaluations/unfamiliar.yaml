# Out-of-distribution detection: how well each uncertainty score and the usual baselines tell folders from the test images.
unfamiliar:
  _target_: uq_lightning.evaluations.Unfamiliar
  images: ???  # a folder, or several by name: 'evaluations.unfamiliar.images={near:FOLDER,far:OTHER}'
  max_images: 5000  # of each, and of the test images
  reference: null  # a folder of training images, for Mahalanobis and nearest neighbours; null is the model's own
  max_reference: 10000
  neighbours: null  # null is a thousandth of those
