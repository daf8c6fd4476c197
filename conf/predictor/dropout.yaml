# Monte Carlo dropout, for a network that was trained with randomness=dropout.
_target_: uq_lightning.predictors.MonteCarloDropout
_partial_: true
draws: 32
last_layer: false
uncertainty: margin
seed: 0
