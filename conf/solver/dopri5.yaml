# For a flow: an adaptive ODE solver, with the adjoint method.
_target_: uq_lightning.flows.Solver
method: dopri5  # or bosh3, dopri8
tolerance: 1.0e-5
adjoint: true
max_steps: 1000
