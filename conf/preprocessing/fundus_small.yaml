# As fundus, at 96 pixels.
defaults: [fundus, _self_]
size: 96
