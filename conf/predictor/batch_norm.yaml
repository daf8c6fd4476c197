# Monte Carlo batch normalisation.
_target_: uq_lightning.predictors.MonteCarloBatchNorm
_partial_: true
draws: 32
batch_size: ${batch_size}
uncertainty: margin
seed: 0
