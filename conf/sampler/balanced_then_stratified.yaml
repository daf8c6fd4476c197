# The batches of Ayhan and Berens (2018): balanced classes at first, and then fixed counts of each.
_target_: uq_lightning.data.BalancedThenStratified
balanced_fraction: 0.2  # of training, with one image of each class in a batch
stratified: [3, 1, 2, 1, 1]  # images of each class after that
repeats: 1  # multiplies both
