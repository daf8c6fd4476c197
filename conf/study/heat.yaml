# @package _global_
# Oberman's heat smoothing, beside other defences. Every network, and a student's teacher, trains for trainer.max_steps.
defaults:
  - /network@study.student: lipschitz_conv
  - override /network: ${if_data:${data},[digits,mnist],small,timm}
  - override /preprocessing: ${if_data:${data},[digits,mnist],${data},resize}
  - override /augmentation: ${if_data:${data},[digits,mnist],digits,gentle}
  - override /familiarity: none
  - override /optimizer: adamw
  - override /predictor: one_pass
  - override /callbacks: [calibration]
  - override /evaluations: [certified, attacks, discrimination, timing]
  - _self_

study:
  radius: 0.5  # that adversarial training and the Lipschitz student train for
radii: [0, 0.125, 0.25, 0.375, 0.5]
optimizer:
  lr: ${if_data:${hydra:runtime.choices.data},[digits,mnist],3.0e-3,1.0e-3}
teacher:
  max_steps: ${trainer.max_steps}
  optimizer: {}
evaluations:
  certified:
    draws: 1000
    staged: false  # for the whole curve, and the table of radii
    max_images: 200
  attacks:
    target: predictor
    steps: 50
    max_images: 100
  discrimination:
    max_classes: 0

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      variant: heat,heat_penalty,heat_lipschitz,heat_noise_trained,heat_adversarial,heat_undefended
