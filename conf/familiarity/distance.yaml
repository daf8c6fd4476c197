_target_: uq_lightning.posthoc.FeatureDistance
rate: 0.02  # the share of familiar patients who may have an image flagged
shrinkage: 0.1  # of the features' correlations towards the identity
