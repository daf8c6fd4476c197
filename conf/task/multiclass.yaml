# @package _global_
# One class for each image.
task: null
