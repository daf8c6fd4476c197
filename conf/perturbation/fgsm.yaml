_target_: uq_lightning.smoothing.FastGradientSign
step: 0.01
