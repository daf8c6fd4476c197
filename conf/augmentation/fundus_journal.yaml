# The milder recipe for fundus photographs to which Ayhan et al. (2020) moved. A small network learns sooner with it.
defaults: [fundus_paper, _self_]
crop_margin: 0.15
brightness: 0.15
hue: 0.15
saturation: [0.5, 1.5]
contrast: [0.5, 2.5]
rotation: 15.0
shift: 0.05  # their 25 pixels of 512
fill: 0.5  # the preprocessing's grey
