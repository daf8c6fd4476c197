# A fully connected Lipschitz network, for very small images.
_target_: uq_lightning.nn.LipschitzDense
hidden: [128, 128, 128, 128]
