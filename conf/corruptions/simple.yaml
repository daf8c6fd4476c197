_target_: uq_lightning.data.SimpleCorruptions
