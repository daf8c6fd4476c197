# @package _global_
# A frozen backbone, and a head that is fitted on its cached features in closed form.
defaults:
  - override /network: backbone
  - override /predictor: one_pass
  - override /callbacks: [calibration]
  - override /optimizer: adamw_gentle

model:
  _target_: uq_lightning.runs.probing.ProbeSettings
  _partial_: true
  penalty: null  # of the ridge regression, for each feature; null is the best for patients who are left out
  blocks: 0  # then train this many of the backbone's last blocks, for trainer.max_steps
  finetuning:
    _target_: uq_lightning.training.ClassifierModule
    _partial_: true
    optimizer: ${optimizer}
    schedule: ${schedule}
    augmentation: ${augmentation}
trainer:
  max_steps: 0
