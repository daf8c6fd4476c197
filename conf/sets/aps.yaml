# Conformal prediction sets by adaptive prediction sets (APS), which always hold the predicted class.
defaults: [threshold, _self_]
score: aps
