_target_: uq_lightning.posthoc.Novelty
