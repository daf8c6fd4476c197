# @package _global_
# Certified accuracy of a Lipschitz network, whose predictions come with their radius.
evaluations:
  certified:
    _target_: uq_lightning.evaluations.CertifiedAccuracy
    radii: ${radii}
