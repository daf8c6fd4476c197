# Refer the fewest images such that the error among the rest is at most `error`, with this confidence.
_target_: uq_lightning.posthoc.ReferByErrorBound
error: 0.05
confidence: 0.95
candidates: 10  # thresholds tried
