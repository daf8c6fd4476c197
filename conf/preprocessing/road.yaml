# A road scene of 4 : 3, at 30 × 40 patches of 14 pixels.
defaults: [resize, _self_]
size: [420, 560]
