defaults: [centre_square, _self_]
size: 8
channels: 1
