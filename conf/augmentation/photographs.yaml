# For upright scenes. Set horizontal_flip=0 where left and right differ in meaning, as on road signs.
defaults: [fundus_paper, _self_]
crop_margin: 0.15
brightness: 0.1
hue: 0.02
saturation: [0.8, 1.2]
contrast: [0.8, 1.2]
vertical_flip: 0.0
rotation: 0.0
