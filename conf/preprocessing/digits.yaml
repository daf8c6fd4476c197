defaults: [resize, _self_]
size: 8
channels: 1
