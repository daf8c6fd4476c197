defaults: [sensitivity, _self_]
sensitivity: null
specificity: 0.9
