# @package _global_
# Of study=tta: the same draws, of a network with plain BatchNorm.
name: Augmentation, BatchNorm
network:
  batch_renorm: false
