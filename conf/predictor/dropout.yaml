_target_: uq_lightning.predictors.MonteCarloDropout
_partial_: true
draws: 32
last_layer: false
uncertainty: margin
seed: 0
