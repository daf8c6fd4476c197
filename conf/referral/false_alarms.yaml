# For a flow: flag novel images, at a chosen rate of false alarms.
_target_: uq_lightning.posthoc.FlagByFalseAlarms
rate: 0.05
