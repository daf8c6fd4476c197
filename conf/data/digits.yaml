# The 1,797 digits of 8 × 8 pixels that come with scikit-learn.
_target_: uq_lightning.data.Digits
