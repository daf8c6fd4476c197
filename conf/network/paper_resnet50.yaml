_target_: uq_lightning.nn.PaperResNet50
batch_renorm: true
