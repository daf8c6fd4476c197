# Test-time augmentation with 16 draws.
defaults: [augmentation, _self_]
draws: 16
