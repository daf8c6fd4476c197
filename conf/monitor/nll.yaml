# Keep the weights with the lowest negative log-likelihood on the validation split.
_target_: uq_lightning.training.checkpoints.Monitor
metric: val/nll  # or any other that is logged; null keeps the last weights
mode: null  # min or max; null knows it for the usual metrics
