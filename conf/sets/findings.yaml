# For multi-label models: conformal risk control of the share of findings that a set misses.
_target_: uq_lightning.posthoc.FindingSets
missed: 0.1  # the share of an image's findings that its set may miss, on average
