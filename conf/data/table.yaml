_target_: uq_lightning.data.Table
images: ???  # a folder
labels: ???  # a CSV or .xlsx file, or a list of them
# Headers; null recognises the usual ones.
image_column: null
label_column: null
patient_column: null
split_column: null
