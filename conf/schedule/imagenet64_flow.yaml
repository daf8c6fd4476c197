defaults: [cosine, _self_]
warmup: 0.00526  # 1,000 of the recipe's steps
final: 1.0
