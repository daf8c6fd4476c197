# For regression: one factor on the predicted variance, fitted on the validation split.
_target_: uq_lightning.posthoc.VarianceScaling
