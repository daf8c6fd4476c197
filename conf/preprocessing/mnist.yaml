defaults: [resize, _self_]
size: 28
channels: 1
