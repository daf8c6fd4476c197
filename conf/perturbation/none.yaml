# @package _global_
perturbation: null
