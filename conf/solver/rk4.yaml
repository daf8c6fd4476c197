# For a flow: four fixed Runge-Kutta steps, with direct gradients.
_target_: uq_lightning.flows.Solver
method: rk4  # or euler, midpoint
step: 0.25
adjoint: false  # true saves memory and costs time
max_steps: 1000
