# @package _global_
# No augmentation.
augmentation: null
