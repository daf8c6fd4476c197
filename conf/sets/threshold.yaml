# Conformal prediction sets by a threshold on the probability. They are the smallest, and may be empty.
_target_: uq_lightning.posthoc.ConformalSets
coverage: 0.9
score: threshold
per_class: false
