# SWAG: networks drawn from the snapshots of randomness=swag.
_target_: uq_lightning.predictors.SWAG
_partial_: true
draws: 32
scale: 1.0  # of the covariance; 0 is the averaged network
batches: 8  # of training images, for each draw's norm statistics
batch_size: 64
uncertainty: margin
seed: 0
