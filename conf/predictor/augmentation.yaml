# Test-time augmentation.
_target_: uq_lightning.predictors.TestTimeAugmentation
_partial_: true
augment: ${augmentation}
draws: 32
uncertainty: margin  # of the pooled probabilities; or entropy, mutual_information, iqr, onset1_iqr (the paper's)
seed: 0
sequence: sobol  # scrambled Sobol points, which cover the augmentation's ranges evenly; or random
pooling: median  # or mean
tolerance: 0.0  # an image stops drawing once its probabilities' standard error is this small; 0 never stops
