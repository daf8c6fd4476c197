# Your own torch Dataset of (image, label). Add its arguments with +data.name=value.
_target_: ???
