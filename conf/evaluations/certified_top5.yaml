# Certified top-5 accuracy by randomised smoothing.
defaults: [certified, _self_]
certified:
  top: 5
  draws: 1000
  max_images: 500
