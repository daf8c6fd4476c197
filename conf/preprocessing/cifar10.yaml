defaults: [resize, _self_]
size: 32
channels: 3
