# The average under Gaussian noise, for a network that was trained with it.
_target_: uq_lightning.predictors.NoiseAverage
_partial_: true
sigma: ${sigma}
draws: 32
uncertainty: margin
seed: 0
