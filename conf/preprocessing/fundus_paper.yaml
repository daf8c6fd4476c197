# Crop a fundus photograph to its retina at 512 pixels, and remove the illumination.
_target_: uq_lightning.data.Fundus
size: 512
tight: false  # fill the square with the disc that is kept, not with the whole retina
bits: null  # how many of a 16-bit file's bits are in use, such as 12
normalise: true  # remove the illumination; false keeps the colours
