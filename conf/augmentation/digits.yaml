# Small turns and shifts, for handwriting. A flip or a large turn would change a digit's label.
defaults: [fundus_paper, _self_]
crop: 0.0
brightness: 0.05
hue: 0.0
saturation: [1.0, 1.0]
contrast: [0.8, 1.3]
horizontal_flip: 0.0
vertical_flip: 0.0
rotation: 10.0
shift: 0.07
