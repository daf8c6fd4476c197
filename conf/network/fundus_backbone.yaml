defaults: [backbone, _self_]
disc: true
