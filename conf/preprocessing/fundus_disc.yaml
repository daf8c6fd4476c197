# The retina's disc in its own colours, large enough for a backbone to see microaneurysms.
defaults: [fundus, _self_]
size: 448
normalise: false
