# @package _global_
# Of study=tta: test-time augmentation of a network with BatchRenorm.
name: Augmentation, BatchRenorm
network:
  batch_renorm: true
