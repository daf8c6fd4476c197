# @package _global_
screening: null
