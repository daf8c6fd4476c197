_target_: uq_lightning.data.Shuffled
batch_size: ${batch_size}
