# For model=probe with masks: DINOv2 with registers, whose patches are smooth.
defaults: [backbone, _self_]
name: vit_small_patch14_reg4_dinov2.lvd142m
depths: [0.5, 0.75, 1.0]
