# Four convolutions, for very small images.
_target_: uq_lightning.nn.SmallConvNet
widths: [32, 64]
depth: 2
hidden: 128
dropout: 0.0
batch_renorm: true
