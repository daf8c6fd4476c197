# @package _global_
# Heat smoothing: finetune a trained classifier, without labels, to give its average under noise.
defaults:
  - override /predictor: one_pass
  - override /callbacks: [calibration, certified]
  - override /evaluations: [discrimination, onsets, certified, attacks, calibration, referral, sets, examples]

model:
  _target_: uq_lightning.training.HeatModule
  _partial_: true
  optimizer: ${optimizer}
  schedule: ${schedule}
  augmentation: ${augmentation}
  weights: null  # the teacher's plain state dict, from your own training; it needs classes.names
  mean: null  # these three describe that file, as for model=refit
  std: null
  part: null
  loss:  # another _target_, such as lab.mine, takes none of these keys with it
    _target_: uq_lightning.smoothing.HeatLoss
    sigma: ${sigma}
    fit: divergence  # or logits, probabilities
    temperature: null  # softens both sides of the divergence; null is 8
    noisy: 0.9  # the chance that the student sees an image under noise
    factor: 0.0  # the penalty's weight is factor × sigma² / steps
    steps: 1
    projections: 1  # null for the exact penalty
    delta: 0.1
    consistency: 0.0  # the weight of the divergence between two noisy copies
    rising: false  # the noise of step t is sigma × t / steps, and not sigma / √steps
teacher:  # without checkpoint=, model.weights or a pretrained network, one is trained first, in the subfolder `teacher`
  max_steps: 500
  optimizer: {}  # what differs from the student's
monitor:
  metric: null  # metrics on clean images would pick the least smoothed weights
