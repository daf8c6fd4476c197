# For a flow on vectors or very small images: FFJORD's MLP.
_target_: uq_lightning.flows.MLP
hidden: [64, 64, 64]
blocks: 1
