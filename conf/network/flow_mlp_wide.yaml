defaults: [flow_mlp, _self_]
hidden: [256, 256]
