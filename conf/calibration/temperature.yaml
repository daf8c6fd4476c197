# Temperature scaling, fitted by likelihood on the validation split.
_target_: uq_lightning.posthoc.TemperatureScaling
