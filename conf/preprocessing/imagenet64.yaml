defaults: [centre_square, _self_]
size: 64
