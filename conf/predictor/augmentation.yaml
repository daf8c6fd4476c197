# Test-time augmentation.
_target_: uq_lightning.predictors.TestTimeAugmentation
_partial_: true
augment: ${augmentation}
draws: 32
uncertainty: margin  # of the pooled probabilities; or iqr (the paper's), entropy, mutual_information
seed: 0
