# @package _global_
# Of study=rnode: the Jacobian's norm alone.
name: Jacobian alone
model:
  kinetic: 0.0
  jacobian: ${study.jacobian}
