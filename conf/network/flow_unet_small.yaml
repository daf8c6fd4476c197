# For a flow on very small images: a gated U-Net of two levels.
defaults: [flow_unet, _self_]
widths: [16, 32]
