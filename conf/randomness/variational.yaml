# Give the network Gaussian weights, for predictor=variational.
_target_: uq_lightning.nn.GaussianWeights
last_layer: false
kl_weight: 1.0  # 1 is the evidence lower bound; less tempers it
initial_scale: 0.1  # of the prior's standard deviation
