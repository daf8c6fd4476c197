defaults: [threshold, _self_]
score: aps
