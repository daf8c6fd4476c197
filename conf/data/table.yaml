# A folder of images with a label file.
_target_: uq_lightning.data.Table
images: ???  # a folder
labels: ???  # a CSV, .xlsx, .xls or .ods file, or a list of them
# Headers; null recognises the usual ones.
image_column: null
label_column: null  # or a list of one-hot columns
patient_column: null
split_column: null
label_map: null  # from the file's own scale to the classes, as in 'data.label_map={NPDR:2,PDR:4,ungradable:null}'
patient_pattern: null  # a regular expression that finds the patient in an image's path
patient_case: null  # matters or ignored: whether ids that differ only in letter case are two patients or one
independent: false  # each image stands alone, whatever its path and its other columns suggest
encoding: utf-8  # of a CSV; such as cp1252 or utf-16
sheet: null  # of a workbook, or a list; null takes the visible ones with the table's header
folders: []  # for each label file, its images' folder under `images`
splits: []  # for each label file, the split of its rows
# For task=segmentation:
masks: null  # their folder, in which each has its image's name, with any suffix such as _mask; or a `mask` column names them
class_table: null  # a table with a `name` for each `index`, or `r`, `g` and `b`; null takes a classes.csv beside them
drawn_on: null  # upright or stored: which pixels the masks fit, where a photograph has an EXIF orientation
spare_masks: false  # leave out the masks that belong to no image
