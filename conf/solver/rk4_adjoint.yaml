# For a flow: four fixed Runge-Kutta steps, with the adjoint method, which takes less memory and more time.
defaults: [rk4, _self_]
adjoint: true
