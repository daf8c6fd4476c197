# Seven types of image corruption, for any image size.
_target_: uq_lightning.data.SimpleCorruptions
