# Monte Carlo dropout in the last layer alone.
defaults: [dropout, _self_]
last_layer: true
