# Mirroring alone, which leaves the grey levels as they are.
defaults: [cifar10, _self_]
brightness: 0.0
hue: 0.0
saturation: [1.0, 1.0]
contrast: [1.0, 1.0]
shift: 0.0
