_target_: uq_lightning.nn.LipschitzDense
hidden: [128, 128, 128, 128]
