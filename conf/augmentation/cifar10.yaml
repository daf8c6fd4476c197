# Mirrors, shifts and changes of lighting, for small photographs.
defaults: [photographs, _self_]
crop: 0.0
shift: 0.125
fill: 0.5
