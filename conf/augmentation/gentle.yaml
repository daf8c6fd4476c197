# The default, for images of which nothing is known: it keeps the label and the whole picture.
defaults: [photographs, _self_]
crop: 0.0
horizontal_flip: 0.0
