_target_: uq_lightning.flows.MLP
hidden: [64, 64, 64]
blocks: 1
