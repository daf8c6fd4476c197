# Accuracy and ECE under distribution shift, on a local copy of CIFAR-10-C or ImageNet-C.
shift:
  _target_: uq_lightning.evaluations.PublishedShift
  root: ???  # CIFAR-10-C or ImageNet-C
  types: []  # empty is all that are there
  severities: [1, 2, 3, 4, 5]
  max_images: null
