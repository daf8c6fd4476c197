# Synthetic 2-D points, for a flow.
_target_: uq_lightning.data.Toy
name: moons  # or rings, gaussians
count: 10000
seed: 0
