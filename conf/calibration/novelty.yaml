# For a flow: the novelty score, an image's distance in bits/dim from the validation mean.
_target_: uq_lightning.posthoc.Novelty
