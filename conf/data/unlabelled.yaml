_target_: uq_lightning.data.Unlabelled
images: ???
