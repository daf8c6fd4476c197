# ImageNet-C's, for 32 pixels or more: pip install 'uq-lightning[corruptions]'
_target_: uq_lightning.data.StandardCorruptions
