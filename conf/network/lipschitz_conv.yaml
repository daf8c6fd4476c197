# A convolutional Lipschitz network, for images such as MNIST's.
_target_: uq_lightning.nn.LipschitzConvNet
widths: [6]  # each at half the side of the one before
depth: 2  # convolutions at each width
hidden: [256, 256, 256]
