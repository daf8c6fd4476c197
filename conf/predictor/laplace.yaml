# The Laplace approximation for the last layer. It needs no training of its own.
_target_: uq_lightning.predictors.LastLayerLaplace
_partial_: true
draws: 100
prior_precision: null  # null maximises the marginal likelihood
max_images: 20000  # of the training split
uncertainty: margin
seed: 0
