# Stochastic gradient descent with Nesterov momentum.
_target_: torch.optim.SGD
_partial_: true
lr: 0.1
momentum: 0.9
nesterov: true
weight_decay: 5.0e-4
