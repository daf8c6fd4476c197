# Train or finetune a whole network on labelled images.
_target_: uq_lightning.training.ClassifierModule
_partial_: true
optimizer: ${optimizer}
schedule: ${schedule}
augmentation: ${augmentation}
perturbation: ${perturbation}
randomness: ${randomness}
label_smoothing: 0.0
