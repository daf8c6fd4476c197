# For points in place of images.
_target_: uq_lightning.data.Vectors
size: 2
