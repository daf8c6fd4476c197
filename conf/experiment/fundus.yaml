# @package _global_
# A few thousand fundus photographs with grades 0 to 4: finetune a pretrained ResNet50 with BatchRenorm.
defaults:
  - override /preprocessing: fundus
  - override /augmentation: fundus
  - override /data: table

network:
  name: resnet50.a1_in1k
  batch_renorm: true
preprocessing:
  size: 224
  tight: true
classes:
  ordered: true
  onsets: [1, 2]
sampler:
  batch_size: 16
optimizer:
  lr: 5.0e-4
callbacks:
  augmentation:
    every_n_validations: 10
    max_images: 64
trainer:
  max_steps: 1000
  precision: auto
