# Multiply the learning rate by a factor at even intervals.
_target_: uq_lightning.training.StepDecay
factor: 0.96
every: 0.025  # of training
