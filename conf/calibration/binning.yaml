_target_: uq_lightning.posthoc.Binning
bins: 15
