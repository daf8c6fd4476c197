# The centre square at 28 pixels, in grey.
defaults: [centre_square, _self_]
size: 28
channels: 1
