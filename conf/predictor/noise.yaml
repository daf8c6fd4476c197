_target_: uq_lightning.predictors.NoiseAverage
_partial_: true
sigma: ${sigma}
draws: 32
uncertainty: margin
seed: 0
