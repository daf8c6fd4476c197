# A folder of images without labels.
_target_: uq_lightning.data.Unlabelled
images: ???
table: null  # a row for each image, with its patient
# As for data=table.
image_column: null
patient_column: null
patient_pattern: null
independent: false  # each image stands alone, whatever its path and its other columns suggest
encoding: utf-8
sheet: null
