# Half as many example images.
defaults: [examples, _self_]
examples:
  count: 4
