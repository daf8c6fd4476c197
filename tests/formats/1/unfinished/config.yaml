output_dir: unfinished
workers: null
seed: 0
batch_size: 64
sigma: 0.25
radii: []
checkpoint: null
cache: null
split:
  _target_: uq_lightning.data.Splitting
  test: 0.2
  test_from: train
  val: 0.2
  calibration: 0.5
  seed: 0
classes:
  _target_: uq_lightning.data.Classes
  names: []
  ordered: false
  onsets: []
monitor:
  _target_: uq_lightning.training.checkpoints.Monitor
  metric: val/nll
  mode: null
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
  channels: 1
  keep: 1.0
  stretch: false
augmentation:
  _target_: uq_lightning.data.Augmentation
  crop: 0.0
  crop_margin: 0.3333333333333333
  brightness: 0.05
  hue: 0.0
  saturation:
  - 1.0
  - 1.0
  contrast:
  - 0.8
  - 1.3
  horizontal_flip: 0.0
  vertical_flip: 0.0
  rotation: 10.0
  shift: 0.07
  fill: 0.0
perturbation: null
randomness: null
sampler:
  _target_: uq_lightning.data.Shuffled
  batch_size: 64
optimizer:
  _target_: torch.optim.AdamW
  _partial_: true
  lr: 0.03
  weight_decay: 0.01
schedule:
  _target_: uq_lightning.training.Cosine
  warmup: 0.05
  final: 0.0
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
evaluations:
  calibration:
    _target_: uq_lightning.evaluations.Calibration
    bins: 15
    binning: width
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
  max_steps: 20
  val_check_interval: 0.5
  log_every_n_steps: 10
  accumulate_grad_batches: 1
  gradient_clip_val: null
logger: null
data:
  _target_: uq_lightning.data.Digits
model:
  _target_: uq_lightning.training.ClassifierModule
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
    crop_margin: 0.3333333333333333
    brightness: 0.05
    hue: 0.0
    saturation:
    - 1.0
    - 1.0
    contrast:
    - 0.8
    - 1.3
    horizontal_flip: 0.0
    vertical_flip: 0.0
    rotation: 10.0
    shift: 0.07
    fill: 0.0
  perturbation: null
  randomness: null
  label_smoothing: 0.0
