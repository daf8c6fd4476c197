# Your own nn.Module, from pixels in [0, 1] to logits. Add its arguments with +network.name=value.
_target_: ???
