# Refer a chosen share of images, the most uncertain.
_target_: uq_lightning.posthoc.ReferByRate
rate: 0.2  # of the images, or under a screening rule of the patients
