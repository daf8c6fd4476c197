# A temperature that rises with the whole input's distribution shift.
# An image's confidence then depends on the other images of the input.
_target_: uq_lightning.posthoc.ShiftTemperature
corruptions: ${corruptions}
types: []  # to fit on; empty is those that the family sets apart for fitting
