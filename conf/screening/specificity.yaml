# A decision for each patient, by a threshold that reaches a chosen specificity.
defaults: [sensitivity, _self_]
sensitivity: null
specificity: 0.9
