_target_: uq_lightning.data.CIFAR10
root: ${user_cache:}/cifar10
download: true
