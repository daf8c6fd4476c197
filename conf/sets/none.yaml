# @package _global_
sets: null
