# For a flow on images: a gated U-Net.
_target_: uq_lightning.flows.UNet
widths: [16, 48, 96]  # each at half the side of the one before
depth: 1
