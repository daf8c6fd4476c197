# The whole picture, small enough for a flow.
defaults: [resize, _self_]
size: 32
