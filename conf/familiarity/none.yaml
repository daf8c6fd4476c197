# @package _global_
familiarity: null
