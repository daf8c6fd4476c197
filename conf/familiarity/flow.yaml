# Out-of-distribution detection by a small flow on an image's features, and by its light and colour.
_target_: uq_lightning.flows.FeatureFlow
rate: 0.02  # the share of familiar patients who may have an image flagged
shrinkage: 0.1  # of the features' correlations towards the identity
components: 32  # the most principal directions that the flow models, as few patients allow fewer
steps: 2000
