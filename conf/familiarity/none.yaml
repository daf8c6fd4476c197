# @package _global_
# No out-of-distribution detection.
familiarity: null
