# For points in place of images.
_target_: uq_lightning.data.Vectors
size: null  # the number of coordinates; null is that of the data
