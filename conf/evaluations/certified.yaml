# @package _global_
# Certified accuracy by randomised smoothing.
sigma: ???
evaluations:
  certified:
    _target_: uq_lightning.evaluations.CertifiedAccuracy
    sigma: ${sigma}
    radii: ${radii}
    draws: 10000
    alpha: 0.001
    staged: true  # false spends every draw on every image, and gives the radii themselves
    top: 1
    max_images: null
