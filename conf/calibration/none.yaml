# @package _global_
# No calibration.
calibration: null
