_target_: uq_lightning.data.Resize
size: 224
channels: 3
keep: 1.0  # the centre square's share of the shorter side
stretch: false  # keep the whole picture instead, and distort it
bits: null  # how many of a 16-bit file's bits are in use, such as 12
