# Six convolutions, for images such as CIFAR-10's.
defaults: [small, _self_]
widths: [32, 64, 128]
