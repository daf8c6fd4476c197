# As fundus_paper, at 224 pixels and cropped to the disc that is kept.
defaults: [fundus_paper, _self_]
size: 224
tight: true
