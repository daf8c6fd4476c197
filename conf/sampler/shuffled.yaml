_target_: uq_lightning.data.Shuffled
batch_size: 32  # for each process
