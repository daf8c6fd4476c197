# For a flow on images: the multiscale stack of Finlay et al. (2020).
_target_: uq_lightning.flows.Multiscale
hidden: [64, 64, 64]
blocks: 2
