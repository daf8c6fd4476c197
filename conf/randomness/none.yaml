# @package _global_
randomness: null
