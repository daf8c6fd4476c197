_target_: uq_lightning.flows.Multiscale
hidden: [64, 64, 64]
blocks: 2
