# @package _global_
# No prediction sets.
sets: null
