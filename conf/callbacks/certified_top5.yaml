# During validation, log the certified top-5 accuracy of randomised smoothing.
defaults: [certified, _self_]
certified:
  top: 5
