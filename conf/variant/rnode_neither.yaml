# @package _global_
# Of study=rnode: no penalty.
name: Neither (FFJORD)
model:
  kinetic: 0.0
  jacobian: 0.0
