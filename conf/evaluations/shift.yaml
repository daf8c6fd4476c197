# Accuracy and ECE under distribution shift, on corrupted copies of the test images.
shift:
  _target_: uq_lightning.evaluations.Shift
  corruptions: ${corruptions}
  types: []  # empty is those that the family sets apart for scoring
  severities: [1, 2, 3, 4, 5]
  max_images: 2000  # for each type and severity
