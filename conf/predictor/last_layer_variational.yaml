defaults: [variational, _self_]
last_layer: true
