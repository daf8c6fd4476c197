defaults: [cosine, _self_]
warmup: 0.0333  # 1,000 of the recipe's steps
final: 1.0
