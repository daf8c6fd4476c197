defaults: [augmentation, _self_]
draws: 128
uncertainty: iqr
