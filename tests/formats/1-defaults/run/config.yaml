output_dir: run
imports: []
workers: null
seed: 0
batch_size: 8
sigma: 0.25
radii: []
checkpoint: null
by: []
cache: null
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
classes:
  _target_: uq_lightning.data.Classes
  names: []
  ordered: false
  onsets: []
  titles: []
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
  channels: 3
  keep: 1.0
  stretch: false
  bits: null
augmentation:
  _target_: uq_lightning.data.Augmentation
  crop: 0.5
  crop_margin: 0.15
  brightness: 0.1
  hue: 0.02
  saturation:
  - 0.8
  - 1.2
  contrast:
  - 0.8
  - 1.2
  horizontal_flip: 0.5
  vertical_flip: 0.0
  rotation: 0.0
  shift: 0.0
  fill: 0.0
perturbation: null
randomness: null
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
predictor:
  _target_: uq_lightning.predictors.TestTimeAugmentation
  _partial_: true
  augment:
    _target_: uq_lightning.data.Augmentation
    crop: 0.5
    crop_margin: 0.15
    brightness: 0.1
    hue: 0.02
    saturation:
    - 0.8
    - 1.2
    contrast:
    - 0.8
    - 1.2
    horizontal_flip: 0.5
    vertical_flip: 0.0
    rotation: 0.0
    shift: 0.0
    fill: 0.0
  draws: 2
  uncertainty: margin
  seed: 0
corruptions:
  _target_: uq_lightning.data.SimpleCorruptions
calibration:
  _target_: uq_lightning.posthoc.TemperatureScaling
referral:
  _target_: uq_lightning.posthoc.ReferByRate
  rate: 0.2
sets: null
familiarity: null
screening: null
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
  max_steps: 6
  val_check_interval: 6
  log_every_n_steps: 10
  accumulate_grad_batches: 1
  gradient_clip_val: null
  max_time: 00:00:00:00
logger: null
data:
  _target_: uq_lightning.data.Folder
  images: images
  patient_pattern: null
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
    crop: 0.5
    crop_margin: 0.15
    brightness: 0.1
    hue: 0.02
    saturation:
    - 0.8
    - 1.2
    contrast:
    - 0.8
    - 1.2
    horizontal_flip: 0.5
    vertical_flip: 0.0
    rotation: 0.0
    shift: 0.0
    fill: 0.0
  perturbation: null
  randomness: null
  label_smoothing: 0.0
task: null
