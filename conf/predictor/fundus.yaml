defaults: [augmentation, _self_]
draws: 16
