# Variational inference in the last layer alone.
defaults: [variational, _self_]
last_layer: true
