# The centre crop of ImageNet's evaluation, at 224 pixels.
defaults: [centre_square, _self_]
keep: 0.95  # as timm evaluates its ResNet50
