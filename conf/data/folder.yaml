# A folder for each class: images/<class>/…, or images/{train,val,test}/<class>/….
_target_: uq_lightning.data.Folder
images: ???
label_map: null  # from the folders' names to the classes, as in 'data.label_map={NPDR:2,PDR:4}'
patient_pattern: null  # a regular expression that finds the patient in an image's path
patient_case: null  # matters or ignored: whether ids that differ only in letter case are two patients or one
independent: false  # each image stands alone, whatever its path suggests
class_level: null  # which folder of a path is the class, where 1 is the top one; null is the first below any split
# For task=segmentation:
masks: null  # their folder, in which each has its image's name, with any suffix such as _mask
class_table: null  # a table with a `name` for each `index`, or `r`, `g` and `b`; null takes a classes.csv beside them
drawn_on: null  # upright or stored: which pixels the masks fit, where a photograph has an EXIF orientation
spare_masks: false  # leave out the masks that belong to no image
