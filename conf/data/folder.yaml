# images/<class>/…, or images/{train,val,test}/<class>/…
_target_: uq_lightning.data.Folder
images: ???
patient_pattern: null  # a regular expression that finds the patient in an image's path
