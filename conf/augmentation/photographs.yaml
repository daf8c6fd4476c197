# Mirrors, crops and changes of lighting, for upright scenes whose left and right mean the same.
defaults: [fundus_paper, _self_]
crop_margin: 0.15
brightness: 0.1
hue: 0.02
saturation: [0.8, 1.2]
contrast: [0.8, 1.2]
vertical_flip: 0.0
rotation: 0.0
