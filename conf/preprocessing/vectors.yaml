_target_: uq_lightning.data.Vectors
size: 2
