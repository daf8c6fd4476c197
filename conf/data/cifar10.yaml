# CIFAR-10, which is downloaded on first use.
_target_: uq_lightning.data.CIFAR10
root: ${user_cache:}/cifar10
download: true
