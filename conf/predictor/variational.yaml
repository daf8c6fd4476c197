# Variational inference: networks drawn from the Gaussian weights of randomness=variational.
_target_: uq_lightning.predictors.Variational
_partial_: true
draws: 32
last_layer: false
uncertainty: margin
seed: 0
