# @package _global_
# The checkpoint's own predictor. A setting that is not null changes it.
predictor:
  draws: null
  uncertainty: null
  seed: null
  sequence: null
  pooling: null
  tolerance: null
