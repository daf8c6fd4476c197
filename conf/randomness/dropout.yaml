_target_: uq_lightning.nn.Dropout
rate: 0.1
last_layer: false
