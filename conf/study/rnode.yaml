# @package _global_
# Finlay et al. (2020): a flow with both penalties, with each alone, and with neither, which is FFJORD.
defaults:
  - override /network: ${if_data:${data},[digits,points,toy],flow_mlp_wide,flow_multiscale}
  - override /preprocessing: ${if_data:${data},[digits,mnist],${data},${if_points:${data},vectors,thumbnail}}
  - override /callbacks: []
  - override /model: flow

study:  # the penalties' weights, in the variants that have them
  kinetic: 0.1
  jacobian: 0.1
batch_size: 64
optimizer:
  lr: ${if_data:${hydra:runtime.choices.data},[digits,points,toy],3.0e-3,1.0e-3}
trainer:
  max_steps: 1000

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      variant: rnode,rnode_kinetic,rnode_jacobian,rnode_neither
