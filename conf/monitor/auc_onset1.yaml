# Keep the weights with the highest AUC for "grade 1 or worse".
defaults: [nll, _self_]
metric: val/auc_onset1
