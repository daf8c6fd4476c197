# The loss of a Lipschitz network.
_target_: uq_lightning.smoothing.MarginLoss
radius: 0.45  # that is trained for; a larger one trades accuracy for robustness
sharpness: 8.0
