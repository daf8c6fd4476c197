# Slight changes of lighting, for images of which nothing is known. The same as uq.data.Augmentation().
# No pixel moves, since a side, an angle or an edge may be the label. The hue stays, since a colour may be.
_target_: uq_lightning.data.Augmentation
crop: 0.0  # its probability
crop_margin: 0.15
brightness: 0.02
hue: 0.0
saturation: [0.95, 1.05]
contrast: [0.9, 1.1]
horizontal_flip: 0.0  # its probability: 0.5 where left and right mean the same
vertical_flip: 0.0
rotation: 0.0  # the largest, in degrees
shift: 0.0
fill: 0.0
