# A warm-up and then cosine decay of the learning rate.
_target_: uq_lightning.training.Cosine
warmup: 0.05  # of training
final: 0.0  # of the learning rate; 1 keeps it constant
