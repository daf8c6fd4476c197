# Pairs of the embedded digits on a noisy ground, with masks of their even and odd ink.
_target_: uq_lightning.data.DigitScenes
