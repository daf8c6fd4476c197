_target_: uq_lightning.posthoc.FlagByFalseAlarms
rate: 0.05
