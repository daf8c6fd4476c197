# A warm-up and then a constant learning rate, for experiment=imagenet64_flow.
defaults: [cosine, _self_]
warmup: 0.00526  # 1,000 of the recipe's steps
final: 1.0
