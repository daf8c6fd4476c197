# @package _global_
# Train on the images as they are.
perturbation: null
