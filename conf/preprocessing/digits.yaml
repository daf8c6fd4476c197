# The centre square at 8 pixels, in grey.
defaults: [centre_square, _self_]
size: 8
channels: 1
