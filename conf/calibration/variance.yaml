_target_: uq_lightning.posthoc.VarianceScaling
