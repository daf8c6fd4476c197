# An image's confidence then depends on the other images of the input.
defaults: [shift_single, _self_]
many: true
