# Histogram binning: the confidence becomes the validation accuracy in its bin.
_target_: uq_lightning.posthoc.Binning
bins: 15
