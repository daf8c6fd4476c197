# Give the last layer alone Gaussian weights.
defaults: [variational, _self_]
last_layer: true
