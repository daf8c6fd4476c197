_target_: uq_lightning.posthoc.ConformalSets
coverage: 0.9
score: threshold
per_class: false
