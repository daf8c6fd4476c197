defaults: [threshold, _self_]
score: raps
penalty: 0.01  # for each rank past `free`
free: 1
