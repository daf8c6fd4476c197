# A warm-up and then a constant learning rate, for experiment=mnist_flow.
defaults: [cosine, _self_]
warmup: 0.0333  # 1,000 of the recipe's steps
final: 1.0
