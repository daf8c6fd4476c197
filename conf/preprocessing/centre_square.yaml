# The largest centre square. The ends of a wide picture are lost, and nothing is distorted.
defaults: [resize, _self_]
keep: 1.0
stretch: false
