_target_: uq_lightning.posthoc.ReferByRate
rate: 0.2
