# The scenes of embedded digits, as they are.
defaults: [resize, _self_]
size: [16, 32]
channels: 1
