# For a flow on vectors or very small images: FFJORD's MLP, with two wide layers.
defaults: [flow_mlp, _self_]
hidden: [256, 256]
