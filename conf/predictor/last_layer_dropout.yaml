defaults: [dropout, _self_]
last_layer: true
