# Out-of-distribution detection by the Mahalanobis distance of an image's features, and by its light and colour.
_target_: uq_lightning.posthoc.FeatureDistance
rate: 0.02  # the share of familiar patients who may have an image flagged
shrinkage: 0.1  # of the features' correlations towards the identity
