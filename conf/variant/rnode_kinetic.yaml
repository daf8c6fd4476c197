# @package _global_
# Of study=rnode: the kinetic energy alone.
name: Kinetic alone
model:
  kinetic: ${study.kinetic}
  jacobian: 0.0
