# DINOv2 with registers, whose patches are cleaner, on the disc alone.
defaults: [backbone, _self_]
name: vit_small_patch14_reg4_dinov2.lvd142m
disc: true
