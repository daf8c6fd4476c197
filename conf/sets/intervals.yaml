# For regression: conformal prediction intervals.
_target_: uq_lightning.posthoc.ConformalIntervals
coverage: 0.9
