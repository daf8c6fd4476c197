# Histogram binning with one table, fitted on clean and corrupted validation images.
_target_: uq_lightning.posthoc.ShiftCalibration
many: false
bins: 15
corruptions: ${corruptions}
types: []  # to fit on; empty is those that the family sets apart for fitting
