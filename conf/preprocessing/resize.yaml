# The whole picture, squeezed into a square, or into size=[height,width].
_target_: uq_lightning.data.Resize
size: 224
channels: 3
keep: null  # take only the centre square, of this share of the shorter side
stretch: null  # squeeze a wide picture, and do not cut it to a square; null is true unless keep is set
bits: null  # how many of a 16-bit file's bits are in use, such as 12
