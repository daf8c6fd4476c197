# The fundus recipe for preprocessing=fundus_disc, whose surround is black.
defaults: [fundus, _self_]
fill: 0.0
