# A wider and deeper convolutional Lipschitz network, for images such as CIFAR-10's.
defaults: [lipschitz_conv, _self_]
widths: [24, 96, 128]
depth: 3
hidden: [384, 384]
