# One forward pass, with no draws.
_target_: uq_lightning.predictors.OnePass
_partial_: true
uncertainty: margin  # or entropy
