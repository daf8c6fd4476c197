# @package _global_
# Of study=rnode: both penalties.
name: Both penalties
model:
  kinetic: ${study.kinetic}
  jacobian: ${study.jacobian}
