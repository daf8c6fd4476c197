# Every image once, in random order, and then again.
_target_: uq_lightning.data.Shuffled
batch_size: ${batch_size}
