# @package _global_
# Leave the network as it is.
randomness: null
