# @package _global_
calibration: null
