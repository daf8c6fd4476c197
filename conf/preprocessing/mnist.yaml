defaults: [centre_square, _self_]
size: 28
channels: 1
