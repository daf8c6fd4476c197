# After the warm-up the learning rate stays as it is, as SWAG's snapshots need.
defaults: [cosine, _self_]
final: 1.0
