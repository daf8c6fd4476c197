# The centre square at 64 pixels.
defaults: [centre_square, _self_]
size: 64
