# @package _global_
# Ayhan and Berens (2018): test-time augmentation with BatchRenorm, beside BatchNorm and two Bayesian ways of drawing.
# Each run has its own one pass as the baseline.
defaults:
  - override /network: ${if_data:${data},[digits,mnist],small,timm}
  - override /preprocessing: ${if_data:${data},[digits,mnist],${data},resize}
  - override /augmentation: ${if_data:${data},[digits,mnist],digits,gentle}
  - override /familiarity: none
  - override /evaluations: [onsets, referral, discrimination, calibration, examples, timing]

optimizer:
  lr: ${if_data:${hydra:runtime.choices.data},[digits,mnist],3.0e-3,1.0e-3}
split:  # with its usual training split, a model of the digits makes too few mistakes to study
  test: ${if_data:${hydra:runtime.choices.data},[digits],0.8,0.2}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      variant: tta,tta_batch_norm,tta_mc_dropout,tta_mc_batch_norm
