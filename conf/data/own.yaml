# @package _global_
# The checkpoint's own images, in the splits that they had.
data: null
