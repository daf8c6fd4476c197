# @package _global_
# The checkpoint's own.
predictor: null
