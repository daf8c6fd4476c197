# For a flow: one Runge-Kutta step to begin with, which the penalties allow.
defaults: [rk4, _self_]
step: 1.0
