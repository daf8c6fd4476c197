# Keep the most accurate weights. The NLL would stop early for overconfidence, which a temperature mends.
defaults: [nll, _self_]
metric: val/accuracy
