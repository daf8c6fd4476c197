# The centre square at 32 pixels, in colour.
defaults: [centre_square, _self_]
size: 32
channels: 3
