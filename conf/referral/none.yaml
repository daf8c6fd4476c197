# @package _global_
# Refer no image for its uncertainty.
referral: null
