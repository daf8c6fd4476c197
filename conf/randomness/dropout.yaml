# Add dropout to the network, for predictor=dropout.
_target_: uq_lightning.nn.Dropout
rate: 0.1
last_layer: false
