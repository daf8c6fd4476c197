# For a flow on vectors: a gated residual MLP.
_target_: uq_lightning.flows.ResidualMLP
width: 256
depth: 3
dropout: 0.1  # in flow matching; an ODE solve has none
