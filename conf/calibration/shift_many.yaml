# Histogram binning with a table for each severity of corruption, chosen by the input's mean confidence.
# An image's confidence then depends on the other images of the input.
defaults: [shift_single, _self_]
many: true
