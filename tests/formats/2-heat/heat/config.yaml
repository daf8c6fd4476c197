output_dir: heat
imports: []
workers: null
seed: 0
batch_size: 8
sigma: 0.25
radii:
- 0
- 0.25
- 0.8
checkpoint: null
teacher:
  max_steps: 6
  optimizer: {}
keep_seen: false
by: []
cache: null
max_blank: 0.2
split:
  _target_: uq_lightning.data.Splitting
  test: 0.2
  test_from: train
  val: 0.2
  calibration: 0.5
  seed: 0
  folds: null
  fold: null
  fold_column: null
  stratum: auto
classes:
  _target_: uq_lightning.data.Classes
  names: []
  ordered: false
  onsets: []
  titles: []
posthoc:
- _target_: uq_lightning.posthoc.TemperatureScaling
- _target_: uq_lightning.posthoc.ReferByRate
  rate: 0.2
- null
network:
  _target_: uq_lightning.nn.SmallConvNet
  widths:
  - 4
  depth: 1
  hidden: 8
  dropout: 0.0
  batch_renorm: true
preprocessing:
  _target_: uq_lightning.data.Resize
  size: 8
  channels: 3
  keep: null
  stretch: null
  bits: null
augmentation:
  _target_: uq_lightning.data.Augmentation
  crop: 0.0
  crop_margin: 0.15
  brightness: 0.02
  hue: 0.0
  saturation:
  - 0.95
  - 1.05
  contrast:
  - 0.9
  - 1.1
  horizontal_flip: 0.0
  vertical_flip: 0.0
  rotation: 0.0
  shift: 0.0
  fill: 0.0
sampler:
  _target_: uq_lightning.data.Shuffled
  batch_size: 8
optimizer:
  _target_: torch.optim.AdamW
  _partial_: true
  lr: 0.03
  weight_decay: 0.01
schedule:
  _target_: uq_lightning.training.Cosine
  warmup: 0.05
  final: 0.0
monitor:
  _target_: uq_lightning.training.checkpoints.Monitor
  metric: null
  mode: null
perturbation: null
randomness: null
predictor:
  _target_: uq_lightning.predictors.OnePass
  _partial_: true
  uncertainty: margin
corruptions:
  _target_: uq_lightning.data.SimpleCorruptions
calibration:
  _target_: uq_lightning.posthoc.TemperatureScaling
referral:
  _target_: uq_lightning.posthoc.ReferByRate
  rate: 0.2
sets: null
familiarity:
  _target_: uq_lightning.posthoc.FeatureDistance
  rate: 0.02
  shrinkage: 0.1
screening: null
callbacks:
  calibration:
    _target_: uq_lightning.callbacks.Evaluate
    every_n_validations: 1
    max_images: null
    evaluations:
    - _target_: uq_lightning.evaluations.Calibration
    - _target_: uq_lightning.evaluations.Onsets
  certified:
    _target_: uq_lightning.callbacks.Evaluate
    every_n_validations: 5
    max_images: 100
    evaluations:
    - _target_: uq_lightning.evaluations.CertifiedAccuracy
      sigma: 0.25
      radii:
      - 0
      - 0.25
      - 0.8
      draws: 1000
      alpha: 0.001
      staged: true
      top: 1
inference:
  _target_: uq_lightning.Inference
  precision: float32
  compile: false
  adaptive: false
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: 32-true
  max_steps: 12
  val_check_interval: 2
  log_every_n_steps: 10
  accumulate_grad_batches: 1
  gradient_clip_val: null
logger: null
data:
  _target_: uq_lightning.data.Table
  images: clinic/images
  labels: clinic/labels.csv
  image_column: null
  label_column: label
  patient_column: null
  split_column: null
  label_map: null
  patient_pattern: null
  independent: false
  encoding: utf-8
  sheet: null
  folders: []
  splits: []
  masks: null
  class_table: null
model:
  _target_: uq_lightning.training.HeatModule
  _partial_: true
  optimizer:
    _target_: torch.optim.AdamW
    _partial_: true
    lr: 0.03
    weight_decay: 0.01
  schedule:
    _target_: uq_lightning.training.Cosine
    warmup: 0.05
    final: 0.0
  augmentation:
    _target_: uq_lightning.data.Augmentation
    crop: 0.0
    crop_margin: 0.15
    brightness: 0.02
    hue: 0.0
    saturation:
    - 0.95
    - 1.05
    contrast:
    - 0.9
    - 1.1
    horizontal_flip: 0.0
    vertical_flip: 0.0
    rotation: 0.0
    shift: 0.0
    fill: 0.0
  loss:
    _target_: uq_lightning.smoothing.HeatLoss
    sigma: 0.25
    fit: logits
    temperature: 8.0
    noisy: 0.0
    factor: 2.5
    steps: 5
    projections: 10
    delta: 0.1
task: null
