# ImageNet-C's corruptions, for 32 pixels or more. They need pip install 'uq-lightning[corruptions]'.
_target_: uq_lightning.data.StandardCorruptions
