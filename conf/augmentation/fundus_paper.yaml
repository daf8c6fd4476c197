# Ayhan and Berens' recipe for fundus photographs.
_target_: uq_lightning.data.Augmentation
crop: 0.5
crop_margin: 0.3333333333333333
brightness: 0.5
hue: 0.5
saturation: [0.0, 3.0]
contrast: [0.0, 3.0]
horizontal_flip: 0.5
vertical_flip: 0.5
rotation: 180.0
shift: 0.0
fill: 0.0
