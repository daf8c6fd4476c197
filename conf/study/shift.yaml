# @package _global_
# Oberman's calibration under distribution shift, beside the usual calibrations, on corruptions that no fit has seen.
defaults:
  - override /network: ${if_data:${data},[digits,mnist],small,timm}
  - override /preprocessing: ${if_data:${data},[digits,mnist],${data},resize}
  - override /augmentation: ${if_data:${data},[digits,mnist],digits,gentle}
  - override /familiarity: none
  - override /predictor: one_pass
  - override /callbacks: [calibration]
  - override /evaluations: [shift, calibration, discrimination]

optimizer:
  lr: ${if_data:${hydra:runtime.choices.data},[digits,mnist],3.0e-3,1.0e-3}
split:  # with its usual training split, a model of the digits makes too few mistakes to study
  test: ${if_data:${hydra:runtime.choices.data},[digits],0.6,0.2}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      variant: shift_many,shift_single,shift_temperature,shift_plain_temperature,shift_uncalibrated
