# Test-time augmentation as in Ayhan and Berens (2018): 128 random draws, ranked by the IQR of "grade 1 or worse".
defaults: [augmentation, _self_]
draws: 128
uncertainty: onset1_iqr
sequence: random
