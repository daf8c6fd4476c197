# Train on each batch and its FGSM copy, as deep ensembles do (Lakshminarayanan et al. 2017).
_target_: uq_lightning.smoothing.FastGradientSign
step: 0.01
