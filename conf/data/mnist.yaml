_target_: uq_lightning.data.MNIST
root: ${user_cache:}/mnist
download: true
