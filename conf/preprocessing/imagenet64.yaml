defaults: [resize, _self_]
size: 64
