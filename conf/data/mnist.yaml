# MNIST, which is downloaded on first use, or the four IDX files of Fashion-MNIST under root.
_target_: uq_lightning.data.MNIST
root: ${user_cache:}/mnist
download: true
