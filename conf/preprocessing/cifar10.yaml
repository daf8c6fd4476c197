defaults: [centre_square, _self_]
size: 32
channels: 3
