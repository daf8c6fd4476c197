defaults: [fundus_paper, _self_]
size: 224
tight: true
