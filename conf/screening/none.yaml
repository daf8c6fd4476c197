# @package _global_
# No decision for each patient.
screening: null
