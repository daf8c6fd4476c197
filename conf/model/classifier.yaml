_target_: uq_lightning.training.ClassifierModule
_partial_: true
optimizer: ${optimizer}
schedule: ${schedule}
augmentation: ${augmentation}
perturbation: ${perturbation}
label_smoothing: 0.0
