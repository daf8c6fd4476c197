# Any turn or flip, shallow crops and changes of lighting, for finetuning on fundus photographs.
# Milder than the paper's: a short finetuning cannot learn to ignore all colour, and a deep crop cuts lesions away.
defaults: [fundus_paper, _self_]
crop_margin: 0.1
brightness: 0.1
hue: 0.03
saturation: [0.7, 1.3]
contrast: [0.7, 1.4]
fill: 0.5  # the preprocessing's grey
