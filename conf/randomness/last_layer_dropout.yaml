# Add dropout to the last layer alone.
defaults: [dropout, _self_]
rate: 0.3
last_layer: true
