defaults: [rk4, _self_]
adjoint: true
