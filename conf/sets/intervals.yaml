_target_: uq_lightning.posthoc.ConformalIntervals
coverage: 0.9
