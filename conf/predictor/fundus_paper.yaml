# Test-time augmentation as in Ayhan and Berens (2018): 128 draws, ranked by their interquartile range.
defaults: [augmentation, _self_]
draws: 128
uncertainty: iqr
