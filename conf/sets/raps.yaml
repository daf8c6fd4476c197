# Conformal prediction sets by regularised APS (RAPS), which penalises large sets.
defaults: [threshold, _self_]
score: raps
penalty: 0.01  # for each rank past `free`
free: 1
