# @package _global_
# Adversarial attacks, PGD and DDN: the distance to a wrong class, and the accuracy under attack.
sigma: ???
evaluations:
  attacks:
    _target_: uq_lightning.evaluations.Attacks
    methods: [pgd, ddn]
    target: network  # in one pass; or predictor, through its pooled draws
    radii: ${radii}
    sigma: ${sigma}  # of the one-pass radius estimate; null leaves it out
    steps: 100
    max_images: 500
