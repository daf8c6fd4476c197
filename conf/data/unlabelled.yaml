_target_: uq_lightning.data.Unlabelled
images: ???
table: null  # optional: a row for each image, with its patient
image_column: null
patient_column: null
