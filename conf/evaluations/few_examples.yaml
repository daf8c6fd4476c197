defaults: [examples, _self_]
examples:
  count: 4
