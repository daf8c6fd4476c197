# The ResNet50 of Ayhan and Berens (2018), trained from scratch.
_target_: uq_lightning.nn.PaperResNet50
batch_renorm: true
width: 64  # of the first layer; every other grows in proportion
zero_init_residual: false  # each block begins as its shortcut, which speeds a short training
