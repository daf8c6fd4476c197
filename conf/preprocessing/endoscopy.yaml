# The whole frame at 336 pixels, which is 24 patches of 14.
defaults: [resize, _self_]
size: 336
