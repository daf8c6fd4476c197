# For segmentation: outer masks, by conformal risk control of the share of an object that they miss.
_target_: uq_lightning.tasks.OuterMasks
missed: 0.1  # the share of the object's pixels that an outer mask may miss, on average
classes: []  # those that together are the object, such as [pedestrian,bicyclist]; empty is all but the background
