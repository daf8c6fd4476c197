defaults: [flow_unet, _self_]
widths: [16, 32]
